"use strict";
const { photos, faces, groups, corrections } = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const dialog = byId("picker");
const changes = new Map(); // a face's id and centre -> [id, x, y, name]; an empty name takes the face's away
let picked = null;
let isSaved = true;

function pointIn(id, [left, top, right, bottom]) {
  return [id, Math.round((left + right) / 2), Math.round((top + bottom) / 2)];
}

const pointOf = (face) => pointIn(photos[face.photo].image_id, face.box);
const changeOf = (face) => changes.get(JSON.stringify(pointOf(face)));

function change(points, name) {
  for (const point of points) {
    if (name === null) changes.delete(JSON.stringify(point));
    else changes.set(JSON.stringify(point), [...point, name.trim()]);
  }
  isSaved = false;
  for (const button of document.querySelectorAll("[data-face]")) {
    const changed = changeOf(faces[button.dataset.face]);
    const caption = button.querySelector("span");
    button.classList.toggle("changed", Boolean(changed));
    if (caption) {
      caption.dataset.original ??= caption.textContent;
      caption.textContent = changed ? changed[3] || "no name" : caption.dataset.original;
    }
  }
  byId("status").textContent = `${changes.size} ${changes.size === 1 ? "change" : "changes"}, not yet saved.`;
}

function pick(button) {
  picked = faces[button.dataset.face];
  const photo = photos[picked.photo];
  const picture = photo.picture ?? byId(`photo-${picked.photo}`)?.src;
  const [left, top, right, bottom] = picked.box;
  const share = (part, whole) => `${(100 * part) / whole}%`;
  byId("view").hidden = !picture;
  byId("reason").textContent = picture ? "" : `No picture: ${photo.reason}.`;
  if (picture) byId("large").src = picture;
  byId("view").style.maxWidth = `${(58 * photo.width) / photo.height}vh`;
  Object.assign(byId("marker").style, {
    left: share(left, photo.width),
    top: share(top, photo.height),
    width: share(right - left, photo.width),
    height: share(bottom - top, photo.height),
  });
  const closeUp = button.querySelector("img"); // for a face that is small in its photo
  byId("close-up").hidden = !closeUp || right - left > photo.width / 4;
  if (closeUp) byId("close-up").src = closeUp.src;
  byId("picked-id").textContent = photo.image_id;
  byId("path").value = photo.source;
  byId("name").value = changeOf(picked)?.[3] ?? picked.name ?? "";
  byId("undo").disabled = !changeOf(picked);
  dialog.showModal();
  byId("name").select();
}

function decide(name) {
  change([pointOf(picked)], name);
  dialog.close();
}

function cell(value) {
  // A spreadsheet would run a text that begins like a formula. facereduce takes the mark off again.
  const text = typeof value === "string" && /^\s*[-+=@]/.test(value) ? `'${value}` : String(value ?? "");
  return typeof value === "number" ? text : `"${text.replaceAll('"', '""')}"`;
}

function save() {
  const earlier = corrections.filter((line) => !changes.has(JSON.stringify(line.slice(0, 3))));
  const lines = [...earlier, ...changes.values()].map((line) => line.map(cell).join(","));
  const text = ["\ufeffimage_id,x,y,name", ...lines, ""].join("\r\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.download = "corrections.csv";
  link.click();
  isSaved = true;
  byId("status").textContent = "Saved. Put it in the gallery, and run the same command again.";
}

for (const button of document.querySelectorAll("[data-face]")) button.addEventListener("click", () => pick(button));
for (const form of document.querySelectorAll("[data-group]")) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    // A face that was given its own name, or rejected, keeps that.
    const formerName = form.dataset.name;
    const points = groups[form.dataset.group].map(([id, box]) => pointIn(id, box));
    const own = points.filter((point) => (changes.get(JSON.stringify(point))?.[3] ?? formerName) === formerName);
    form.dataset.name = form.elements[0].value.trim();
    change(own, form.dataset.name || null);
    if (!form.dataset.name) delete form.dataset.name;
  });
}
byId("naming").addEventListener("submit", (event) => {
  event.preventDefault();
  decide(byId("name").value);
});
byId("reject").addEventListener("click", () => decide(""));
byId("undo").addEventListener("click", () => decide(null));
byId("close").addEventListener("click", () => dialog.close());
byId("copy").addEventListener("click", () => {
  byId("path").select();
  navigator.clipboard?.writeText(byId("path").value).catch(() => {}); // if that is denied, it is still selected
});
byId("save").addEventListener("click", save);
addEventListener("beforeunload", (event) => isSaved || event.preventDefault());
