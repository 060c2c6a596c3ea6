// Keeps a page up with the library. What has `data-live` is replaced, and what has `data-grows` gains children at its
// end. A change that would move a face on the screen is not made, since a click may be on its way. A link offers it.

const MOST_FACES = 400;
const activity = document.getElementById("activity");
const known = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.outerHTML]));
let pulse = JSON.parse(document.body.dataset.pulse);

function showActivity(words) {
  if (activity.textContent !== words) activity.textContent = words;
}

function activityIn({ error, is_learning, is_updating }) {
  if (error) return `Your decisions are saved, but the library cannot follow them. ${error}`;
  if (is_learning) return is_updating ? "Saved. Suggestions will follow after this step of the update…" : "Learning…";
  return is_updating ? "Updating…" : "";
}

async function renew() {
  const response = await fetch(location.href);
  if (!response.ok || response.redirected) return;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const focused = document.activeElement.id;
  for (const part of fresh.querySelectorAll("[data-live]")) {
    const [old, copy] = [document.getElementById(part.id), part.cloneNode(true)];
    if (!old || known.get(part.id) === part.outerHTML) continue;
    if (unlessFacesMove(() => old.replaceWith(copy), () => copy.replaceWith(old))) known.set(part.id, part.outerHTML);
  }
  for (const list of fresh.querySelectorAll("[data-grows]")) {
    const added = [...list.children].map((child) => child.cloneNode(true)).filter(isNew).map(asLate);
    if (!added.length || document.querySelectorAll(".face").length >= MOST_FACES) continue;
    unlessFacesMove(() => document.getElementById(list.id)?.append(...added), () => added.forEach((each) => each.remove()));
  }
  const heldBack = [...fresh.querySelectorAll(".face input")].filter((box) => !document.getElementById(box.id)).length;
  Object.assign(document.getElementById("more"), { hidden: !heldBack, textContent: `Show ${heldBack} more` });
  if (document.activeElement === document.body) document.getElementById(focused)?.focus({ preventScroll: true });
  document.dispatchEvent(new Event("renewed"));
}

/** Gives whether the change stays. */
function unlessFacesMove(change, revert) {
  const onScreen = [...document.querySelectorAll(".face")].filter((face) => {
    const { top, bottom } = face.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  });
  const places = () => JSON.stringify(onScreen.map((face) => face.getBoundingClientRect()));
  const before = places();
  change();
  if (places() === before) return true;
  revert();
  return false;
}

/** A face may have moved to another grid, and must not be here twice. */
function isNew(element) {
  for (const box of element.querySelectorAll("input")) {
    if (!document.getElementById(box.id)) continue;
    if (element.matches(".face")) return false;
    box.parentElement.remove();
  }
  return !document.getElementById(element.id);
}

/** It never selects itself, since it may come just as the others are being named. */
function asLate(element) {
  element.classList.add("late");
  return element;
}

async function follow(wait) {
  try {
    if (!document.hidden) {
      const response = await fetch(document.body.dataset.pulseUrl);
      if (!response.ok) throw new Error("refused");
      const latest = await response.json();
      if (latest.stamp !== pulse.stamp && document.querySelector("[data-live], [data-grows]")) await renew();
      showActivity(activityIn((pulse = latest)));
    }
  } catch {
    showActivity("No answer. If the app has been started again, open its new address.");
  }
  later(pulse.is_learning ? Math.min(1.5 * wait, 1000) : 1000);
}

function later(wait) {
  setTimeout(follow, wait, wait);
}

if (pulse.stamp) {
  showActivity(activityIn(pulse));
  later(pulse.is_learning ? 60 : 1000);
}
