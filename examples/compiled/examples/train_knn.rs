//! k-nearest neighbours on a CSV whose last column is a digit: train_knn DATA kK

use std::{env, error::Error, fs};

fn predict(known: &[&Vec<i32>], sample: &[i32], k: usize) -> i32 {
    let mut neighbours: Vec<(i32, i32)> = known
        .iter()
        .map(|row| {
            let distance = sample.iter().zip(*row).map(|(a, b)| (a - b).pow(2)).sum();
            (distance, row[sample.len()])
        })
        .collect();
    neighbours.sort_unstable();
    let votes = |digit: &i32| neighbours.iter().take(k).filter(|n| n.1 == *digit).count();
    (0..10).max_by_key(votes).unwrap_or(0)
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, data, model] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: train_knn DATA kK".into());
    };
    let k: usize = model.trim_start_matches('k').parse()?;
    let rows: Vec<Vec<i32>> = fs::read_to_string(data)?
        .lines()
        .map(|line| line.split(',').map(str::parse).collect())
        .collect::<Result<_, _>>()?;

    let held_out: Vec<_> = rows.iter().step_by(4).collect();
    let known: Vec<_> = (0..rows.len()).filter(|i| i % 4 != 0).map(|i| &rows[i]).collect();
    let correct = held_out
        .iter()
        .filter_map(|row| row.split_last())
        .filter(|(digit, sample)| predict(&known, sample, k) == **digit)
        .count();
    let accuracy = correct as f64 / held_out.len() as f64;

    let metrics = format!("{{\"k\": {k}, \"accuracy\": {accuracy}}}\n");
    fs::write("metrics.json", metrics)?;
    println!("k={k}: accuracy {accuracy:.3} on {} held-out digits", held_out.len());
    Ok(())
}
