// One tooltip for the page and its charts. Unlike `title`, it also shows on a tap.

const tip = document.getElementById("tip");

function showTip(text, { clientX, clientY }) {
  tip.textContent = text;
  tip.hidden = false;
  tip.style.left = "0"; // it is measured with all the room that there is
  const { width, height } = tip.getBoundingClientRect();
  const { clientWidth, clientHeight } = document.documentElement;
  const fitsBelow = clientY + 18 + height < clientHeight;
  tip.style.left = `${Math.max(8, Math.min(clientX + 12, clientWidth - width - 8))}px`;
  tip.style.top = `${fitsBelow ? clientY + 18 : clientY - height - 12}px`;
}

// What a tap has shown stays until the next touch, wherever a mouse may rest.
let isTouched = false;
const hideTip = () => (tip.hidden = true);
const leaveTip = () => isTouched || hideTip();

for (const kind of ["pointerdown", "pointermove"]) {
  addEventListener(kind, ({ pointerType }) => (isTouched = pointerType === "touch"));
}
for (const kind of ["mouseover", "click"]) {
  document.addEventListener(kind, (event) => {
    const text = event.target.closest("[data-tip]")?.dataset.tip;
    if (text) showTip(text, event);
  });
}
document.addEventListener("mouseout", ({ target }) => target.closest("[data-tip]") && leaveTip());
for (const kind of ["scroll", "touchstart"]) addEventListener(kind, hideTip, { capture: true, passive: true });
