// Finding photos by a photo of a face, which is dropped on the page, pasted or chosen.
import { post, say } from "./saving.js";

const chooser = document.getElementById("probe");
const mostBytes = Number(chooser.dataset.mostBytes);

async function find(file) {
  if (!file) return;
  try {
    if (file.size > mostBytes) throw new Error(`${file.name} is past the limit of ${mostBytes / 1e6} MB.`);
    say(`Looking for the face in ${file.name}…`);
    const answer = await post(`${chooser.dataset.url}?${new URLSearchParams({ name: file.name })}`, file);
    location.assign((await answer.json()).go);
  } catch (error) {
    say(error.message, true);
    chooser.value = "";
  }
}

document.getElementById("choose").addEventListener("click", () => chooser.click());
chooser.addEventListener("change", () => find(chooser.files[0]));
addEventListener("paste", (event) => find(event.clipboardData.files[0]));
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (type === "drop") find(event.dataTransfer.files[0]);
  });
}
