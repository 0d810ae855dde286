// The curves of the metrics and of the machine, and their legends.

const LANE_HEIGHT = 9;
const MAX_STRIP_HEIGHT = 126;

// One trace draws all the curves that look alike, since Plotly is slow with hundreds of traces.
function lineTrace(curves, color, width) {
  const trace = { x: [], y: [], customdata: [] };
  const add = (x, y, about) => {
    trace.x.push(x);
    trace.y.push(y);
    trace.customdata.push(about);
  };
  for (const { run, node, x, y, breaks } of curves) {
    const about = { run, node };
    x.forEach((_, index) => {
      if (index === 0 || breaks.includes(index)) add(null, null, about);
      add(x[index], y[index], about);
    });
  }
  return { ...trace, mode: "lines", line: { color, width } };
}

// A curve of a few points may be no line at all.
function dotTrace(curves, color, width) {
  const short = curves.filter((curve) => curve.x.length < 8);
  return { ...lineTrace(short, color, width), mode: "markers", marker: { color, size: 2 + 2 * width } };
}

// Each run has a lane of its own above the chart, so that none hides another.
function notFiniteTraces(curves, color, lanes, laneHeight) {
  const found = curves.flatMap(({ run, not_finite }) =>
    not_finite.map(([start, end, text]) => ({ start, end, lane: lanes.indexOf(run), about: { run, text } })),
  );
  const trace = (stretches, shares) => ({
    yaxis: "y2",
    x: stretches.flatMap(({ start, end }) => [...shares.map((share) => start + share * (end - start)), null]),
    y: stretches.flatMap(({ lane }) => [...shares.map(() => lane), null]),
    customdata: stretches.flatMap(({ about }) => [...shares.map(() => about), about]),
  });
  // Plotly hovers only over points, so a bar has some all along.
  const along = Array.from({ length: 17 }, (_, index) => index / 16);
  const width = Math.max(1, laneHeight * 0.6);
  const bars = found.filter(({ start, end }) => start !== end);
  return [
    { ...trace(bars, along), mode: "lines", line: { color, width } },
    // A bar can be shorter than a pixel.
    { ...trace(bars, [0]), mode: "markers", marker: { color, symbol: "square", size: width } },
    {
      ...trace(found.filter(({ start, end }) => start === end), [0]),
      mode: "markers",
      marker: { color, symbol: "x", size: Math.max(3, laneHeight - 1) },
    },
  ];
}

// A loss can reach 1e30 on its way to NaN, and the other curves would then be one flat line.
function clipping(curves, isLog) {
  const valuesOf = (some) => some.flatMap(({ y }) => y).filter((value) => value > 0 || !isLog);
  const sound = valuesOf(curves.filter(({ run }) => !data.runs[run].wentWrong));
  const highest = sound.reduce((a, b) => Math.max(a, b), 0);
  const values = valuesOf(curves);
  if (!highest || values.every((value) => value < 10 * highest)) return {};
  const lowest = values.reduce((a, b) => Math.min(a, b));
  return { clipmin: isLog ? lowest / 1.2 : lowest - highest / 10, clipmax: 3 * highest };
}

function curvesFigure(element, chart, shown, isLog) {
  const curves = chart.curves.filter(({ run }) => shown.has(run));
  const lanes = curves.filter((curve) => curve.not_finite.length).map(({ run }) => run);
  const laneHeight = Math.min(LANE_HEIGHT, MAX_STRIP_HEIGHT / lanes.length);
  const layer = (isIn, color, width, markColor = color) => {
    const members = curves.filter(({ run }) => isIn(run));
    const marks = notFiniteTraces(members, markColor, lanes, laneHeight);
    return [lineTrace(members, color, width), dotTrace(members, color, width), ...marks];
  };
  const isPointedAt = (run) => run === pointedAt;
  const traces = [
    ...layer((run) => !colours.has(run), themed("other-runs"), 1, themed("faint")),
    ...[...colours].reverse().flatMap(([own, colour]) => layer((run) => run === own, colour, 1.5)),
    lineTrace(curves.filter(({ run }) => isPointedAt(run)), themed("card"), 7),
    ...layer(isPointedAt, colours.get(pointedAt) ?? themed("ink"), 3.5),
  ];
  const layout = layoutFor(element, {
    xaxis: { type: "linear", title: { text: asText(chart.axis), standoff: 6 } },
    yaxis: {
      type: isLog ? "log" : "linear",
      rangemode: chart.from_zero ? "tozero" : "normal",
      autorangeoptions: chart.from_zero ? {} : clipping(curves, isLog),
    },
    strip: {
      height: lanes.length * laneHeight,
      range: [lanes.length - 0.5, -0.5],
      tickvals: [(lanes.length - 1) / 2],
      ticktext: ["NaN"],
    },
  });
  return { traces: traces.filter(({ x }) => x.length), layout };
}

function describePoint(chart, { x, y, customdata: { run, node, text } }) {
  const who = titleOf(run) + (Number.isInteger(node) ? `, node ${node}` : "");
  return `${who}\n${text ?? `${y} at ${chart.from_zero ? `${x} ${chart.axis}` : `${chart.axis} ${x}`}`}`;
}

for (const element of select("[data-chart]")) {
  const chart = data.charts[element.dataset.chart];
  addPlot(
    element,
    (shown, isLog) => curvesFigure(element, chart, shown, isLog),
    (point) => describePoint(chart, point),
  );
}

function legendItem(text, colour, run) {
  const [item, swatch, label] = ["li", "i", "span"].map((tag) => document.createElement(tag));
  swatch.style.background = colour;
  label.textContent = shortened(text, 60);
  if (run !== undefined) Object.assign(item.dataset, { run, tip: `${text}\n${data.runs[run].status}` });
  item.append(swatch, label);
  return item;
}

for (const legend of select(".legend.of-runs")) {
  const charts = select("[data-chart]", legend.parentElement).map((each) => data.charts[each.dataset.chart]);
  const drawn = allRuns.filter((run) => charts.some(({ curves }) => curves.some((curve) => curve.run === run)));
  let listed;
  painters.push(() => {
    const shown = drawn.filter(isShown);
    const look = `${shown} ${[...colours]}`;
    if (listed === look) return;
    listed = look;
    const items = shown.filter((run) => colours.has(run)).map((run) => legendItem(titleOf(run), colours.get(run), run));
    const others = shown.length - items.length;
    if (others) items.push(legendItem(`${others} other run${others > 1 ? "s" : ""}`, "var(--other-runs)"));
    legend.replaceChildren(...items);
  });
}
