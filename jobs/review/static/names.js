// A field with `data-offers` offers the names that exist. Enter takes what was typed, unless an offer is marked.
import { post } from "./saving.js";

function offerNames(field) {
  const list = document.getElementById(field.getAttribute("aria-controls"));
  const marked = () => list.querySelector("[aria-selected]");
  const hasFaces = () => field.form.id === "faces" && document.querySelector(".face input:checked");
  let latest = 0;
  let pause;

  async function ask() {
    const number = ++latest;
    const isWanted = document.activeElement === field || hasFaces();
    const fields = new URLSearchParams(new FormData(field.form));
    const html = isWanted ? await post(field.dataset.offers, fields).then((answer) => answer.text(), () => "") : "";
    if (number !== latest) return;
    const name = marked()?.dataset.name;
    list.innerHTML = html;
    field.ariaExpanded = Boolean(list.querySelector(".offer"));
    mark([...list.querySelectorAll(".offer")].find((offer) => offer.dataset.name === name));
  }

  function mark(offer) {
    marked()?.removeAttribute("aria-selected");
    offer?.setAttribute("aria-selected", "true");
    offer?.scrollIntoView({ block: "nearest", inline: "nearest" });
    field.setAttribute("aria-activedescendant", offer?.id ?? "");
  }

  function take(offer) {
    field.value = offer.dataset.name;
    field.form.querySelector("button").click();
  }

  field.addEventListener("input", () => mark(null));
  for (const type of ["input", "focus", "blur"]) field.addEventListener(type, ask);
  field.form.addEventListener("selection", () => {
    clearTimeout(pause);
    pause = setTimeout(ask, 80);
  });
  field.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (event.key === "ArrowDown") mark(marked()?.nextElementSibling ?? list.querySelector(".offer"));
    else if (event.key === "ArrowUp") mark(marked()?.previousElementSibling?.closest(".offer"));
    else if (event.key === "Enter" && marked()) take(marked());
    else return;
    event.preventDefault();
  });
  list.addEventListener("mousedown", (event) => event.preventDefault()); // so that the field keeps the focus
  list.addEventListener("click", (event) => event.target.closest(".offer") && take(event.target.closest(".offer")));
  if (document.activeElement === field || hasFaces()) ask();
}

document.querySelectorAll("[data-offers]").forEach(offerNames);
