// What the reader has chosen. Every part of the page is drawn from this, by `refresh`.

const data = JSON.parse(document.getElementById("data").textContent);
const allRuns = data.runs.map((_, run) => run); // a run is its place in the ranking
const PALETTE = [
  "#2f7ed8", "#f28e2b", "#2ca05a", "#e0474c", "#9d6bdb", "#17b0c4",
  "#e873b8", "#96a31c", "#a0694b", "#5257e0", "#e6be1e", "#6fd0a0",
];

// The history entry keeps this, so that it is the same after Back.
const view = { unticked: [], words: "", sort: null, ranges: {}, theme: null, ...history.state };
const filters = []; // each tells whether a run is listed
const painters = [];
let colours = new Map();
let pointedAt = null;

const select = (selector, within = document) => [...within.querySelectorAll(selector)];
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const isListed = (run) => filters.every((passes) => passes(run));
const isTicked = (run) => !view.unticked.includes(data.runs[run].id);
const isShown = (run) => isListed(run) && isTicked(run);
const titleOf = (run) => (data.runs[run].rank ? `#${data.runs[run].rank} ` : "") + data.runs[run].name;

// More colours could not be told apart, so they go to the best runs that are shown.
function dealColours() {
  const chosen = allRuns.filter(isShown).slice(0, PALETTE.length);
  const free = PALETTE.filter((_, owner) => !chosen.includes(owner));
  return new Map(chosen.map((run) => [run, PALETTE[run] ?? free.shift()]));
}

function refresh() {
  applyTheme(view.theme);
  colours = dealColours();
  painters.forEach((paint) => paint());
}

const remember = () => history.replaceState(view, "");

function choose(changes) {
  Object.assign(view, changes);
  refresh();
  remember();
}

addEventListener("hashchange", remember);
addEventListener("resize", refresh);
systemIsDark.addEventListener("change", refresh);
document.getElementById("theme").addEventListener("click", () => {
  choose({ theme: document.documentElement.dataset.theme === "dark" ? "light" : "dark" });
});

// Resting on anything with data-run brings that run to the front. A tap does so too.
let resting;
document.addEventListener("mouseover", ({ target }) => {
  const run = target.closest("[data-run]")?.dataset.run;
  const next = run === undefined ? null : Number(run);
  clearTimeout(resting);
  if (next === pointedAt) return;
  resting = setTimeout(() => {
    pointedAt = next;
    refresh();
  }, 120);
});
