// A picture that cannot be had gives way to the reason.

async function explain(picture) {
  const response = await fetch(picture.src).catch(() => null);
  const hasReason = response?.status === 404 && response.headers.get("Content-Type").startsWith("text/plain");
  const note = document.createElement("span");
  note.className = "gone";
  note.textContent = note.title = `No picture: ${hasReason ? await response.text() : "it could not be loaded"}.`;
  picture.replaceWith(note);
}

document.addEventListener("error", (event) => event.target.matches?.("img") && explain(event.target), true);
for (const picture of document.images) if (picture.complete && picture.currentSrc && !picture.naturalWidth) explain(picture);
