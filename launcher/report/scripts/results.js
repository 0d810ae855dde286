// What the parallel coordinates and the plot of each parameter have in common.

const CHARACTER_WIDTH = 6.6;

const contenderCount = data.runs.filter(({ rank }) => rank).length;

function lookOf(run) {
  const { rank, wentWrong } = data.runs[run];
  if (wentWrong) return { colour: themed("bad"), kind: "went-wrong" };
  if (!rank) return { colour: themed("faint"), kind: "was-stopped" };
  if (rank === 1) return { colour: themed("winner"), kind: "is-winner" };
  // Going by rank keeps the colours apart when scores are close, and the root favours the best.
  const share = Math.sqrt((rank - 2) / Math.max(1, contenderCount - 2));
  const [better, worse] = ["better", "worse"].map((name) => themed(name).match(/\d+/g).map(Number));
  const mixed = better.map((value, index) => Math.round(value + share * (worse[index] - value)));
  return { colour: `rgb(${mixed})`, kind: "by-rank" };
}

function describeResult(run) {
  const { score, status, wentWrong } = data.runs[run];
  return `${titleOf(run)}\n${wentWrong ? "" : `${data.dependence.score.name} ${score}, `}${status}`;
}

// The ticks that have room on an axis so many pixels long. `sizeOf` gives the length of a label.
function spacedTicks(ticks, length, sizeOf) {
  let takenUpTo = -Infinity;
  return ticks.filter(([position, label]) => {
    if (position * length - sizeOf(label) / 2 < takenUpTo) return false;
    takenUpTo = position * length + sizeOf(label) / 2;
    return true;
  });
}

function ticksInARow(ticks, length) {
  const room = Math.max(9, Math.floor(length / ticks.length / CHARACTER_WIDTH) - 2);
  const short = ticks.map(([position, label]) => [position, shortened(label, room)]);
  return spacedTicks(short, length, (label) => (label.length + 1) * CHARACTER_WIDTH);
}
