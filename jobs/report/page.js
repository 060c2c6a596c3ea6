"use strict";
const { photos, faces } = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

function pick(button) {
  const picked = faces[button.dataset.face];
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
  byId("picker").showModal();
}

for (const button of document.querySelectorAll("[data-face]")) button.addEventListener("click", () => pick(button));
