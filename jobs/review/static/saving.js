// Every form that posts is saved at once. Success loads the page anew, and failure leaves it as it is and says why.
import { placeToGoOnFrom } from "./grid.js";
import { recall, remember } from "./memory.js";

const DOUBLE_CLICK = 500; // milliseconds
const undo = document.getElementById("undo");
const arrival = recall("arrival") ?? {}; // from the page on which a decision has just been saved
let isSaving = false;
let click = null;

export function say(words, isFailure = false) {
  document.getElementById("notice").textContent = isFailure ? "" : words;
  document.getElementById("failure").textContent = isFailure ? words : "";
}

/** Gives the server's answer, or throws an error whose message is for the user. */
export async function post(url, body) {
  const response = await fetch(url, { method: "POST", body }).catch(() => {
    throw new Error("The app does not answer. Is `facereduce library review` still running?");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

async function save(form, button) {
  const fields = new URLSearchParams(new FormData(form, button));
  const url = button?.getAttribute("formaction") ?? form.getAttribute("action") ?? location.href;
  const answer = await (await post(url, fields)).json();
  if (answer.page) return showInPlace(answer.page);
  // Each tab undoes its own decisions, on the page where they were made.
  const own = recall("decisions") ?? [];
  const undone = own.find((each) => `${each.action}` === fields.get("action"));
  const made = answer.action ? [{ action: answer.action, page: location.href }] : [];
  remember("decisions", [...own.filter((each) => each !== undone), ...made]);
  remember("arrival", { words: answer.words, click, focus: form.id === "faces" ? placeToGoOnFrom() : undefined });
  const next = button?.dataset.go ?? (form === undo ? undone?.page : undefined) ?? location.href;
  if (recall("selection")?.page === location.href) remember("selection", null);
  if (next === location.href) location.replace(location.pathname + location.search);
  else location.assign(next);
}

function showInPlace(html) {
  document.querySelector("main").innerHTML = html;
  remember("decisions", []);
  undo.hidden = true;
  say("");
}

addEventListener("submit", async (event) => {
  if (event.target.method !== "post") return;
  event.preventDefault();
  if (isSaving) return;
  isSaving = true;
  say("Saving…");
  try {
    await save(event.target, event.submitter);
  } catch (error) {
    say(`Not saved. ${error.message}`, true);
    isSaving = false;
    // One that was refused, as when another tab has taken it back, must not bar the way to the earlier ones.
    if (event.target === undo && !error.message.includes("does not answer")) offerUndo(recall("decisions").slice(0, -1));
  }
});

// The second click of a double one would fall on the next page, and decide about faces that have only just come.
function ignoreSecondClick(event) {
  if (!event.detail || !event.target.closest("form[method=post] :is(button, .offer)")) return;
  const first = arrival.click;
  click = { x: event.clientX, y: event.clientY, time: Date.now() };
  if (!first || click.time - first.time > DOUBLE_CLICK || Math.hypot(click.x - first.x, click.y - first.y) > 8) return;
  event.preventDefault();
  event.stopPropagation();
}

function offerUndo(decisions) {
  remember("decisions", decisions);
  undo.hidden = !decisions.length;
  undo.elements.action.value = decisions.at(-1)?.action ?? "";
}

// A page that the browser has kept whole would show faces that have been decided since.
addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("click", ignoreSecondClick, { capture: true });
remember("arrival", null);
say(arrival.words ?? "");
document.getElementById(arrival.focus)?.focus();
offerUndo(recall("decisions") ?? []);
