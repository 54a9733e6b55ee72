// Zooming, in the flame graph that is a file of its own.

/** Percentages are written with five decimals. */
const ROUNDING = 0.00002;
const THIN = Number(document.documentElement.dataset.thin);

const bars = Array.from(document.querySelectorAll(".bar"), (element) => {
  const read = (/** @type {string} */ name) => Number.parseFloat(element.getAttribute(name) ?? "");
  return { element, left: read("x"), right: read("x") + read("width"), top: read("y") };
});

/** @param {(typeof bars)[number]} chosen */
function zoom(chosen) {
  const scale = 100 / (chosen.right - chosen.left);
  for (const bar of bars) {
    const left = Math.max(bar.left, chosen.left);
    const width = Math.max(0, Math.min(bar.right, chosen.right) - left);
    bar.element.classList.toggle("aside", width < ROUNDING);
    bar.element.classList.toggle("thin", width * scale < THIN);
    bar.element.classList.toggle("outer", bar.top > chosen.top);
    bar.element.setAttribute("x", `${(left - chosen.left) * scale}%`);
    bar.element.setAttribute("width", `${width * scale}%`);
  }
}

for (const bar of bars) bar.element.addEventListener("click", () => zoom(bar));
addEventListener("keydown", (event) => event.key === "Escape" && bars[0] && zoom(bars[0]));
// The fixed width is for viewers that run no script.
document.documentElement.setAttribute("width", "100%");
