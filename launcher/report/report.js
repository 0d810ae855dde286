"use strict";

const { names, colours, charts } = JSON.parse(document.getElementById("data").textContent);
const table = document.getElementById("runs");
const rows = [...table.tBodies[0].rows];
const ticks = rows.map((row) => row.querySelector("input"));
const inView = new Set();
const drawnAs = new Map();
let pointedAt = null;

// Plotly reads tags, entities and %{templates} in any text.
const asText = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

function traces(curve) {
  const name = asText(names[curve.run]) + (curve.node === null ? "" : `, node ${curve.node}`);
  const color = colours[curve.run];
  const isFaded = pointedAt !== null && pointedAt !== curve.run;
  const common = { type: "scatter", opacity: isFaded ? 0.12 : 1 };
  const line = {
    ...common,
    x: curve.x,
    y: curve.y,
    mode: curve.x.length < 8 ? "lines+markers" : "lines",
    line: { color, width: 1.5 },
    marker: { size: 5 },
    hovertemplate: `${name}<br>%{y:.5~g} at %{x}<extra></extra>`,
  };
  const crosses = {
    ...common,
    x: curve.marks.map(([x]) => x),
    y: curve.marks.map(() => 0.97),
    yaxis: "y2",
    text: curve.marks.map(([, value]) => value),
    mode: "markers",
    marker: { color, symbol: "x", size: 8 },
    hovertemplate: `${name}<br>%{text} at %{x}<extra></extra>`,
  };
  return curve.marks.length ? [line, crosses] : [line];
}

function draw(element) {
  const chart = charts[element.dataset.chart];
  const isLog = element.parentElement.querySelector("input")?.checked;
  const shown = chart.curves.filter((curve) => ticks[curve.run].checked);
  const look = `${isLog} ${pointedAt} ${shown.map((curve) => curve.run)}`;
  if (drawnAs.get(element) === look) return;
  drawnAs.set(element, look);
  const axis = { gridcolor: "#eef0f3", zeroline: false, automargin: true };
  const layout = {
    margin: { l: 48, r: 14, t: 8, b: 40 },
    font: { family: "system-ui, sans-serif", size: 11, color: "#667085" },
    showlegend: false,
    hovermode: "closest",
    uirevision: `${isLog}`,
    xaxis: { ...axis, title: { text: asText(chart.axis), standoff: 6 } },
    yaxis: {
      ...axis,
      type: isLog ? "log" : "linear",
      rangemode: chart.from_zero ? "tozero" : "normal",
      exponentformat: "e",
      minorloglabels: "complete",
    },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
  };
  Plotly.react(element, shown.flatMap(traces), layout, { displayModeBar: false, responsive: true });
}

// Only what is on the screen is drawn, so fifty runs with many metrics open at once.
const redraw = () => inView.forEach(draw);
const observer = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) inView[isIntersecting ? "add" : "delete"](target);
  redraw();
});
document.querySelectorAll(".chart").forEach((element) => observer.observe(element));
addEventListener("beforeprint", () => document.querySelectorAll(".chart").forEach(draw));

document.addEventListener("change", ({ target }) => {
  if (target.id === "all") ticks.forEach((tick) => (tick.checked = target.checked));
  pointedAt = null;
  redraw();
});

let resting;
function pointAt(run) {
  clearTimeout(resting);
  resting = setTimeout(() => {
    pointedAt = run !== null && ticks[run].checked ? run : null;
    redraw();
  }, 150);
}
rows.forEach((row, run) => row.addEventListener("mouseenter", () => pointAt(run)));
table.tBodies[0].addEventListener("mouseleave", () => pointAt(null));

// Numbers, then text, then empty cells, whichever the direction.
const collator = new Intl.Collator(undefined, { numeric: true });
const kind = (cell) => ("number" in cell.dataset ? 0 : cell.textContent ? 1 : 2);
const compare = (a, b) =>
  kind(a) ? collator.compare(a.textContent, b.textContent) : a.dataset.number - b.dataset.number;

for (const header of table.querySelectorAll("th")) {
  header.addEventListener("click", () => {
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const cells = rows.map((row) => row.cells[header.cellIndex]);
    cells.sort((a, b) => kind(a) - kind(b) || sign * compare(a, b));
    table.tBodies[0].append(...cells.map((cell) => cell.parentElement));
  });
}
