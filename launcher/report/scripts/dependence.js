// The score against each parameter. Runs that went wrong lie in a strip at the worse end.

const WORD_HEIGHT = 16;
const MARKERS = {
  "is-winner": { symbol: "star", size: 14 },
  "by-rank": { symbol: "circle", size: 7 },
  "was-stopped": { symbol: "circle-open", size: 6 },
  "went-wrong": { symbol: "x", size: 7 },
};

// Runs with the same value are moved a little apart. Steps of the golden ratio form no pattern.
function spread(positions) {
  const distinct = [...new Set(positions)].sort((a, b) => a - b);
  const nearest = Math.min(...distinct.slice(1).map((position, index) => position - distinct[index]));
  const alike = new Map(distinct.map((position) => [position, []]));
  positions.forEach((position, place) => alike.get(position).push(place));
  return positions.map((position, place) => {
    const places = alike.get(position);
    const width = Math.min(0.16, nearest / 2, 0.03 * places.length);
    return position + width * (((0.5 + 0.618034 * places.indexOf(place)) % 1) - 0.5);
  });
}

function dependenceFigure(element, { scale }, shown) {
  const { runs, results, score } = data.dependence;
  const positions = spread(scale.positions);
  const points = runs
    .map((run, place) => ({ run, x: positions[place], result: results[place], ...lookOf(run) }))
    .filter(({ run }) => shown.has(run))
    .reverse();
  const isWord = (result) => typeof result === "string";
  const words = [...new Set(points.map(({ result }) => result).filter(isWord))].sort();
  const trace = (members, yaxis, yOf) => ({
    yaxis,
    x: members.map(({ x }) => x),
    y: members.map(({ result }) => yOf(result)),
    customdata: members.map(({ run }) => run),
    mode: "markers",
    cliponaxis: yaxis === "y",
    marker: {
      color: members.map(({ run, colour }) => (run === pointedAt ? themed("ink") : colour)),
      symbol: members.map(({ kind }) => MARKERS[kind].symbol),
      size: members.map(({ run, kind }) => MARKERS[kind].size + (run === pointedAt ? 5 : 0)),
      opacity: 1,
      line: { width: members.map(({ kind }) => (kind === "was-stopped" ? 1 : 0.5)), color: themed("card") },
    },
  });
  const traces = [
    trace(points.filter(({ result }) => !isWord(result)), "y", (result) => result),
    trace(points.filter(({ result }) => isWord(result)), "y2", (result) => words.indexOf(result)),
  ];
  const ticks = ticksInARow(scale.ticks, 0.8 * (element.clientWidth - 80));
  const layout = layoutFor(element, {
    xaxis: {
      type: "linear",
      range: [Math.min(0, ...positions) - 0.06, Math.max(1, ...positions) + 0.06],
      fixedrange: true,
      tickangle: 0,
      tickvals: ticks.map(([position]) => position),
      ticktext: ticks.map(([, label]) => asText(label)),
    },
    yaxis: { type: score.scale.is_log ? "log" : "linear" },
    strip: {
      height: words.length * WORD_HEIGHT,
      isBelow: data.goal === "max",
      range: [words.length - 0.5, -0.5],
      tickvals: words.map((_, index) => index),
      ticktext: words.map(asText),
    },
  });
  return { traces: traces.filter(({ x }) => x.length), layout };
}

for (const element of select("[data-parameter]")) {
  const parameter = data.dependence.parameters[element.dataset.parameter];
  addPlot(
    element,
    (shown) => dependenceFigure(element, parameter, shown),
    (point) => describeResult(point.customdata),
  );
}
