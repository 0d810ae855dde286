// A long list shows its start, and says how much more there is.

const FOLDED_LENGTH = 12;

// Returns a function that shows the given items. `describe` puts their number into words.
function folding(list, describe) {
  const card = list.closest(".card");
  const footer = card.querySelector(".fold");
  const [summary, button] = footer.children;
  let items = [];

  function show(wanted) {
    items = wanted;
    const isUnfolded = card.classList.contains("unfolded");
    const shown = new Set(isUnfolded ? items : items.slice(0, FOLDED_LENGTH));
    for (const item of list.children) item.hidden = !shown.has(item);
    const part = shown.size < items.length ? `Showing ${shown.size} of ` : "";
    summary.textContent = part + describe(items.length);
    button.textContent = isUnfolded ? "Show fewer" : "Show all";
    button.hidden = items.length <= FOLDED_LENGTH;
    footer.hidden = button.hidden && items.length === list.children.length;
  }

  button.addEventListener("click", () => {
    card.classList.toggle("unfolded");
    show(items);
    footer.scrollIntoView({ block: "nearest" });
  });
  return show;
}

for (const list of select("[data-fold]")) {
  folding(list, (count) => `${count} ${list.dataset.fold}`)([...list.children]);
}
