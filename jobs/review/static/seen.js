// Which faces have been on the screen. One that only flies past, as at a press of End, has not.

const DWELL = 150; // milliseconds
export const seen = new WeakSet(); // of checkboxes
export const allBoxes = () => [...document.querySelectorAll(".face input")];

function onScreen() {
  const screenBottom = document.querySelector("footer").getBoundingClientRect().top;
  return (document.hidden ? [] : allBoxes()).filter(({ parentElement: face }) => {
    const { top, height } = face.getBoundingClientRect();
    const holder = face.querySelector(".cutout") ? document.getElementById("frame") : face;
    const hasPicture = holder.querySelector("img")?.naturalWidth > 0;
    return hasPicture && height > 0 && top + height * 0.25 >= 0 && top + height * 0.75 <= screenBottom;
  });
}

/** By default, those that are on the screen now. */
export function noteSeen(boxes = onScreen()) {
  const fresh = boxes.filter((box) => !seen.has(box));
  for (const box of fresh) seen.add(box);
  document.dispatchEvent(new CustomEvent("seen", { detail: fresh }));
}

function noteThoseThatStay() {
  const before = new Set(onScreen().filter((box) => !seen.has(box)));
  if (before.size) setTimeout(() => noteSeen(onScreen().filter((box) => before.has(box))), DWELL);
}

addEventListener("resize", noteThoseThatStay);
for (const type of ["scroll", "load", "visibilitychange", "renewed"]) {
  document.addEventListener(type, noteThoseThatStay, { capture: true, passive: true });
}
requestAnimationFrame(() => requestAnimationFrame(() => noteSeen())); // once the page has been painted
