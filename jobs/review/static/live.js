// Keeps a page up with the library. What has `data-live` is replaced. What has `data-grows` only gains children at
// its end, so that no face moves while it is being looked at.

const MOST_FACES = 400;
const activity = document.getElementById("activity");
const known = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.outerHTML]));
let pulse = JSON.parse(document.body.dataset.pulse);

function showActivity(words) {
  if (activity.textContent !== words) activity.textContent = words;
}

function activityIn({ error, is_learning, is_updating }) {
  if (error) return `Your decisions are saved, but the library cannot follow them. ${error}`;
  if (is_learning) return is_updating ? "Saved. It will learn when the update lets it…" : "Learning…";
  return is_updating ? "Updating…" : "";
}

async function renew() {
  const response = await fetch(location.href);
  if (!response.ok || response.redirected) return;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const focused = document.activeElement.id;
  for (const part of fresh.querySelectorAll("[data-live]")) {
    if (known.get(part.id) === part.outerHTML) continue;
    known.set(part.id, part.outerHTML);
    document.getElementById(part.id)?.replaceWith(part.cloneNode(true));
  }
  for (const list of fresh.querySelectorAll("[data-grows]")) {
    for (const child of [...list.children]) {
      const hasRoom = document.querySelectorAll(".face").length < MOST_FACES;
      if (hasRoom && isNew(child)) document.getElementById(list.id)?.append(asLate(child));
    }
  }
  if (document.activeElement === document.body) document.getElementById(focused)?.focus({ preventScroll: true });
  document.dispatchEvent(new Event("renewed"));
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
      if (!response.ok) return showActivity("This page has lost the library. Open the address that the app has printed."), later(3000);
      const latest = await response.json();
      if (latest.stamp !== pulse.stamp && known.size) await renew();
      showActivity(activityIn((pulse = latest)));
    }
  } catch {
    showActivity("The app does not answer.");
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
