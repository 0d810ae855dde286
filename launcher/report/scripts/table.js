// The table of runs: its order, its filter and its ticks.

const table = document.querySelector("#runs table");
const body = table.tBodies[0];
const rows = [...body.rows];
const headings = select("th", table);
const ticks = rows.map((row) => row.querySelector("input"));
const tickAll = document.getElementById("all");
const filterBox = document.getElementById("filter");
const showRows = folding(body, (count) =>
  count === rows.length ? `${count} runs` : `${count} that match, of ${rows.length} runs`,
);

const searched = data.runs.map(({ name, status }) => `${name} ${status}`.toLowerCase());
filters.push((run) => view.words.toLowerCase().split(/\s+/).every((word) => searched[run].includes(word)));

// Whichever the direction: numbers, those of runs that cannot win, text, and then empty cells.
const collator = new Intl.Collator(undefined, { numeric: true });
const textOf = (cell) => cell.textContent.trim();
const kindOf = (cell) =>
  "number" in cell.dataset ? Number(cell.matches(".cannot-win")) : textOf(cell) ? 2 : 3;
const compare = (a, b) =>
  "number" in a.dataset ? a.dataset.number - b.dataset.number : collator.compare(textOf(a), textOf(b));

function sorting() {
  const heading = headings.find((each) => textOf(each) === view.sort?.by);
  return heading ? { heading, sign: view.sort.sign } : { heading: headings[0], sign: 1 };
}

function sortRows() {
  const { heading, sign } = sorting();
  const direction = sign > 0 ? "ascending" : "descending";
  if (heading.getAttribute("aria-sort") === direction) return;
  headings.forEach((each) => each.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", direction);
  const cells = rows.map((row) => row.cells[heading.cellIndex]);
  cells.sort((a, b) => kindOf(a) - kindOf(b) || sign * compare(a, b));
  body.append(...cells.map((cell) => cell.parentElement));
}

painters.push(() => {
  sortRows();
  showRows([...body.rows].filter((row) => isListed(Number(row.dataset.run))));
  ticks.forEach((tick, run) => {
    tick.checked = isTicked(run);
    tick.style.accentColor = colours.get(run) ?? "";
  });
  const listed = allRuns.filter(isListed);
  tickAll.checked = listed.every(isTicked);
  tickAll.indeterminate = !tickAll.checked && listed.some(isTicked);
});

// Many systems hide their scroll bars, so the table fades out where more columns follow.
const scroller = table.parentElement;
const showEdge = () =>
  scroller.classList.toggle("goes-on", scroller.scrollLeft + scroller.clientWidth < scroller.scrollWidth - 1);
painters.push(showEdge);
scroller.addEventListener("scroll", showEdge);

function setTicks(runs, areTicked) {
  const ids = runs.map((run) => data.runs[run].id);
  const others = view.unticked.filter((id) => !ids.includes(id));
  choose({ unticked: areTicked ? others : [...others, ...ids] });
}

ticks.forEach((tick, run) => tick.addEventListener("change", () => setTicks([run], tick.checked)));
tickAll.addEventListener("change", () => setTicks(allRuns.filter(isListed), tickAll.checked));
filterBox.value = view.words;
filterBox.addEventListener("input", () => choose({ words: filterBox.value }));

for (const heading of headings) {
  heading.addEventListener("click", () => {
    const now = sorting();
    const bestFirst = heading.dataset.goal === "max" ? -1 : 1;
    choose({ sort: { by: textOf(heading), sign: now.heading === heading ? -now.sign : bestFirst } });
  });
}
