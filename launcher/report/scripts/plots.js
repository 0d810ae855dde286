// What all the charts that Plotly draws have in common.

const PLOT_HEIGHT = 230;
const PLOT_MARGIN = { l: 48, r: 14, t: 8, b: 28 };
const STRIP_GAP = 8;

// Plotly reads tags, entities and %{templates} in any text.
const asText = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

// Cuts out the middle, since names and paths differ at their ends.
function shortened(text, length) {
  const characters = [...text];
  if (characters.length <= length) return text;
  const head = Math.floor((length - 1) / 3);
  return [...characters.slice(0, head), "…", ...characters.slice(head + 1 - length)].join("");
}

// `strip` is an axis for what has no number: { height, isBelow, range, tickvals, ticktext }.
function layoutFor(element, { xaxis, yaxis, strip: { height, isBelow, ...stripAxis } }) {
  const added = height && height + STRIP_GAP;
  element.style.minHeight = `${PLOT_HEIGHT + added}px`; // a taller neighbour stretches it further
  const inner = element.clientHeight - PLOT_MARGIN.t - PLOT_MARGIN.b;
  const domain = (from, to) => (isBelow ? [1 - to, 1 - from] : [from, to]);
  const axis = { gridcolor: themed("grid"), zeroline: false, automargin: true };
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    margin: PLOT_MARGIN,
    paper_bgcolor: themed("card"),
    plot_bgcolor: themed("card"),
    font: { family: "system-ui, sans-serif", size: 11, color: themed("faint") },
    showlegend: false,
    hovermode: "closest",
    uirevision: yaxis.type,
    xaxis: { ...axis, anchor: "free", position: 0, ...xaxis },
    yaxis: {
      ...axis,
      domain: domain(0, 1 - added / inner),
      exponentformat: "e",
      minorloglabels: "complete",
      ...yaxis,
    },
    yaxis2: { ...axis, domain: domain(1 - height / inner, 1), showgrid: false, fixedrange: true, ...stripAxis },
  };
}

const plots = new Map();
const inView = new Set();

function draw(element) {
  const plot = plots.get(element);
  const { theme } = document.documentElement.dataset;
  const shown = allRuns.filter(isShown);
  const isLog = element.parentElement.querySelector("input")?.checked;
  const look = () => [theme, element.clientWidth, element.clientHeight, isLog, pointedAt, shown].join(" ");
  if (plot.look === look()) return;
  const isNew = !plot.look;
  const { traces, layout } = plot.figure(new Set(shown), isLog);
  plot.look = look();
  const common = { type: "scatter", hoverinfo: "none" };
  Plotly.react(
    element,
    traces.map((trace) => ({ ...common, ...trace })),
    layout,
    { displayModeBar: false, showTips: false },
  );
  if (!isNew) return;
  for (const kind of ["plotly_hover", "plotly_click"]) {
    element.on(kind, ({ points: [point], event }) => showTip(plot.describe(point), event));
  }
  element.on("plotly_unhover", leaveTip);
}

// Only what is on the screen is drawn, so that many runs with many metrics open at once.
const redraw = () => inView.forEach(draw);
const onScreen = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) inView[isIntersecting ? "add" : "delete"](target);
  redraw();
});
const onResize = new ResizeObserver(() => requestAnimationFrame(redraw));

// `figure(shown, isLog)` returns { traces, layout }, and `describe(point)` the text of a tooltip.
function addPlot(element, figure, describe) {
  plots.set(element, { figure, describe });
  onScreen.observe(element);
  onResize.observe(element);
  element.parentElement.addEventListener("change", redraw);
  // Plotly would take a swipe for a zoom. Without the touch it scrolls, and a tap still clicks.
  element.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
}

painters.push(redraw);
addEventListener("beforeprint", () => plots.forEach((_, element) => draw(element)));
