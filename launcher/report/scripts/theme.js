// This runs before the body, so that a dark page does not flash white while Plotly loads.
"use strict";

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function applyTheme(chosen) {
  document.documentElement.dataset.theme = chosen ?? (systemIsDark.matches ? "dark" : "light");
}

applyTheme(history.state?.theme);
