"""From a sweep of a script that only prints, to its winner's files."""

import re

from tests.support.processes import until

TRAIN = """
    import pathlib, sys, time
    level = float(sys.argv[1])
    pathlib.Path("notes.txt").write_text("")
    for epoch in range(1, 4):
        pathlib.Path("model.bin").write_text(f"{level} {epoch}")
        print(f"epoch {epoch}/3: train loss {1 / level}, val loss {level / epoch}")
        if epoch == 1 and level == 9:
            time.sleep(100)
    if level == 1:
        print("epoch 3/3: val loss nan")
    sys.exit(level == 2)
"""


def sweep(user, levels, *flags, code=0):
    user.write("train.py", TRAIN)
    flags = "--grid", f"level={levels}", "--pods", 1, "--isolate", "--group", "g", *flags
    return user.json("spawn", *flags, "--wait", "--", "python train.py {level}", code=code)


def test_the_winner_is_the_best_that_neither_failed_nor_diverged(user, runpod):
    runs = sweep(user, "6,1,3,2", code=1)
    assert [round(run["score"], 2) for run in user.json("status", "g")] == [2, 0.33, 1, 0.67]
    shown = user.run("status", "g")
    assert re.findall(r"level=(\d)", shown.stdout) == ["3", "6", "1", "2"]
    assert re.search("Best: .*level=3, with 1 as its lowest val_loss", shown.stderr)

    winner, second = runs[2]["run_id"], runs[0]["run_id"]
    assert user.outputs("g", "--best", "--include", "*.bin") == {f"{winner}/model.bin": b"3.0 3"}
    listed = user.json("fetch", "g", "--best", 9, "--list")
    assert [each["run_id"] for each in listed] == [winner, second]
    assert listed[0]["files"] == [
        {"path": "model.bin", "size": 5},
        {"path": "notes.txt", "size": 0},
    ]
    assert not (user.project / "mayfly-results").exists()
    assert "--list" in user.run("fetch", winner, "--include", "*.pt", code=1).stderr
    assert "diverged, failed" in user.run("fetch", runs[1]["run_id"], "--best", code=1).stderr


def test_a_pruned_run_is_saved_and_is_no_failure(user, runpod):
    best, loser = sweep(user, "3,9", "--metric", "val/loss", "--prune-after", 1)
    assert (loser["status"], loser["reason"], loser["score"]) == ("cancelled", "pruned", 9)
    assert (best["status"], user.outputs(loser["run_id"])["model.bin"]) == ("succeeded", b"9.0 1")
    user.run("wait", "g")
    assert "was pruned" in user.run("resume", "g", code=2).stderr
    until(lambda: not runpod.existing())

    command = "ls runs > seen"
    user.write("launcher.toml", 'inputs.data = [{ from = "run:g", to = "runs" }]')
    user.json("spawn", "--models", "next", "--wait", "--", command)
    assert user.outputs("next") == {"seen": b"level=3\n"}


def test_a_misspelt_metric_is_warned_of(user, runpod):
    (run,) = sweep(user, "3", "--metric", "val_los", "--prune-after", 1)
    assert run["warnings"] == [
        "The metric val_los was not printed or logged, so the run has no score and is not pruned. "
        "--metric can name train_loss, val_loss."
    ]
