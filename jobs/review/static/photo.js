// One photo: its boxes follow the selection, and a new one can be drawn. Edges are shares of the photo's sides.

const STEP = 0.01;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const byId = (id) => document.getElementById(id);
const [frame, drawn, drawing] = ["frame", "drawn", "drawing"].map(byId);
const within = (share) => Math.min(Math.max(share, 0), 1);
let edges; // left, top, right, bottom
let start = null; // of a drag

function markSelected() {
  for (const box of frame.querySelectorAll("label")) box.classList.toggle("selected", Boolean(box.control?.checked));
}

function setBox([x1, y1], [x2, y2]) {
  edges = [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)].map(within);
  const [left, top, right, bottom] = edges;
  drawing.elements.box.value = edges.join();
  drawn.style.cssText = `--x: ${(left + right) / 2}; --y: ${(top + bottom) / 2}; --w: ${right - left}; --h: ${bottom - top}`;
}

function setDrawing(isOn) {
  drawn.hidden = drawing.hidden = !isOn;
  byId("faces").hidden = isOn;
  byId("draw").ariaPressed = isOn;
  frame.classList.toggle("drawing", isOn);
  setBox([0.45, 0.43], [0.55, 0.57]);
  (isOn ? drawn : byId("draw")).focus();
  if (isOn) drawn.scrollIntoView({ block: "nearest" });
}

function pointOf(event) {
  const { left, top, width, height } = frame.getBoundingClientRect();
  return [(event.clientX - left) / width, (event.clientY - top) / height];
}

byId("draw").addEventListener("click", () => setDrawing(drawing.hidden));
byId("zoom").addEventListener("click", () => {
  byId("zoom").ariaPressed = frame.classList.toggle("zoomed");
  (frame.querySelector(".selected") ?? frame).scrollIntoView({ block: "center", inline: "center" });
});
// A label would move the focus to its row, and so scroll the photo away.
frame.addEventListener("click", (event) => {
  if (!event.target.matches("label")) return;
  event.preventDefault();
  event.target.control?.click();
});
byId("cancel").addEventListener("click", () => setDrawing(false));
frame.addEventListener("pointerdown", (event) => {
  if (drawing.hidden) return;
  event.preventDefault();
  frame.setPointerCapture(event.pointerId);
  start = pointOf(event);
});
frame.addEventListener("pointermove", (event) => start && setBox(start, pointOf(event)));
frame.addEventListener("lostpointercapture", () => {
  start = null;
  byId("drawn-name").focus({ preventScroll: true });
});
drawn.addEventListener("keydown", (event) => {
  if (!ARROWS[event.key]) return;
  const [dx, dy] = ARROWS[event.key].map((way) => way * STEP);
  const [left, top, right, bottom] = edges;
  setBox(event.shiftKey ? [left, top] : [left + dx, top + dy], [right + dx, bottom + dy]);
  event.preventDefault();
});
document.body.style.setProperty("--photo", `url("${frame.querySelector("img")?.src}")`);
byId("faces").addEventListener("selection", markSelected);
document.addEventListener("renewed", markSelected);
markSelected();
