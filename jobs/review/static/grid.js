// Selecting faces. Each is a checkbox of the form `faces`, and only one that has been on the screen can be selected.
import { isTyping } from "./keys.js";
import { recall, remember } from "./memory.js";
import { allBoxes, noteSeen, seen } from "./seen.js";

const form = document.getElementById("faces");
let cursor = null; // the only one that Tab stops at
let anchor = null; // where a range starts
let selectsAsSeen = Boolean(document.querySelector("[data-starts-selected]"));

/** Without the last decision's number, which differs when the page is loaded again. */
const faceAndPerson = (box) => box.value.replace(/:\d+$/, "");

/** So that it is still there after a look at a photo, and Back. */
function keepSelection() {
  if (document.getElementById("frame")) return;
  const [selected, leftOut] = [":checked", ".left-out input"].map((state) => allBoxes().filter((box) => box.matches(state)).map(faceAndPerson));
  remember("selection", { page: location.href, selected, leftOut, selectsAsSeen, cursor: anchor?.id });
}

function restoreSelection(kept) {
  selectsAsSeen = kept.selectsAsSeen;
  for (const box of allBoxes()) {
    box.checked = kept.selected.includes(faceAndPerson(box));
    box.parentElement.classList.toggle("left-out", kept.leftOut.includes(faceAndPerson(box)));
    if (box.checked) seen.add(box);
  }
  anchor = cursor = document.getElementById(kept.cursor);
}

function refresh() {
  const boxes = allBoxes();
  const selected = boxes.filter((box) => box.checked).length;
  const unseen = boxes.filter((box) => !seen.has(box)).length;
  if (!cursor?.isConnected) cursor = boxes[0];
  for (const box of boxes) box.tabIndex = box === cursor ? 0 : -1;
  for (const button of form.querySelectorAll("[data-needs-faces]")) button.disabled = !selected;
  const words = `${selected} of ${boxes.length} selected${unseen ? `, ${unseen} not yet seen` : ""}`;
  const count = document.getElementById("selected");
  if (count.textContent !== words) {
    count.textContent = words;
    form.dispatchEvent(new Event("selection"));
  }
}

function select(boxes, isSelected) {
  for (const box of boxes.filter((each) => seen.has(each))) {
    box.checked = isSelected;
    // To take a face out of a whole group says that it is someone else. Merely not to select it says nothing.
    box.parentElement.classList.toggle("left-out", selectsAsSeen && !isSelected);
  }
  keepSelection();
  refresh();
}

function between(one, other) {
  const boxes = allBoxes();
  const ends = [boxes.indexOf(one), boxes.indexOf(other)];
  return boxes.slice(Math.min(...ends), Math.max(...ends) + 1);
}

function neighbour(box, key) {
  const boxes = allBoxes();
  if (key === "ArrowLeft" || key === "ArrowRight") return boxes[boxes.indexOf(box) + (key === "ArrowLeft" ? -1 : 1)];
  const from = box.getBoundingClientRect();
  const distance = (other) => {
    const to = other.getBoundingClientRect();
    const onward = (to.top - from.top) * (key === "ArrowDown" ? 1 : -1);
    return onward > 5 ? onward * 3 + Math.abs(to.left - from.left) : Infinity;
  };
  const distances = boxes.map(distance);
  const least = Math.min(...distances);
  return least < Infinity ? boxes[distances.indexOf(least)] : undefined;
}

function onKey(event) {
  if (event.defaultPrevented || event.altKey || event.ctrlKey || event.metaKey || isTyping(event.target)) return;
  const box = event.target.closest(".face input");
  if (event.key === "." && box) {
    anchor = box;
    keepSelection();
    box.parentElement.querySelector("a")?.click();
  } else if (event.key.startsWith("Arrow") && cursor) {
    event.preventDefault();
    const next = box ? neighbour(box, event.key) : cursor;
    if (!next) return scrollBy(0, { ArrowUp: -100, ArrowDown: 100 }[event.key] ?? 0);
    next.focus({ preventScroll: true });
    next.scrollIntoView({ block: "nearest" });
    noteSeen();
    if (event.shiftKey && box) select(between(box, next), !selectsAsSeen);
  }
}

function onClick(event) {
  const box = event.target.closest(".face input");
  if (!box) return;
  const [isSelected, range] = [box.checked, event.shiftKey && anchor?.isConnected ? between(anchor, box) : [box]];
  anchor = cursor = box;
  seen.add(box);
  noteSeen();
  select(range, isSelected);
}

/** The first face after the cursor that will still be there once the selected ones have gone. */
export function placeToGoOnFrom() {
  const boxes = allBoxes();
  return anchor || document.activeElement === cursor ? boxes.slice(boxes.indexOf(cursor)).find((box) => !box.checked)?.id : undefined;
}

if (form) {
  addEventListener("keydown", onKey);
  addEventListener("click", onClick);
  addEventListener("focusin", (event) => {
    cursor = event.target.closest(".face input") ?? cursor;
    refresh();
  });
  document.addEventListener("renewed", refresh);
  document.addEventListener("seen", ({ detail: boxes }) => {
    for (const box of boxes) box.checked ||= selectsAsSeen && !box.parentElement.matches(".left-out, .late");
    refresh();
  });
  document.getElementById("select-all").addEventListener("click", () => {
    noteSeen();
    select(allBoxes(), true);
  });
  document.getElementById("select-none").addEventListener("click", () => {
    selectsAsSeen = false;
    select(allBoxes(), false);
  });
  form.addEventListener("formdata", ({ formData }) => {
    for (const box of document.querySelectorAll(".left-out input")) formData.append("left_out", box.value);
  });
  if (recall("selection")?.page === location.href) restoreSelection(recall("selection"));
  refresh();
  (anchor ?? (selectsAsSeen ? form.elements.name : null))?.focus({ preventScroll: true });
}
