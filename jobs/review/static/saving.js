// Every form that posts is saved at once. Success loads the page anew, and failure leaves it as it is and says why.
import { placeToGoOnFrom } from "./grid.js";

const undo = document.getElementById("undo");
const recall = (name) => JSON.parse(sessionStorage.getItem(`${undo.getAttribute("action")} ${name}`));
const remember = (name, value) => sessionStorage.setItem(`${undo.getAttribute("action")} ${name}`, JSON.stringify(value));
let isSaving = false;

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
  const made = answer.action ? [{ action: answer.action, words: answer.words, page: location.href }] : [];
  remember("decisions", [...own.filter((each) => each !== undone), ...made]);
  remember("arrival", { words: answer.words, focus: form.id === "faces" ? placeToGoOnFrom() : undefined });
  const next = button?.dataset.go ?? (form === undo ? undone?.page : undefined) ?? location.href;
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

function offerUndo(decisions) {
  remember("decisions", decisions);
  undo.hidden = !decisions.length;
  undo.elements.action.value = decisions.at(-1)?.action ?? "";
}

// A page that the browser has kept whole would show faces that have been decided since.
addEventListener("pageshow", (event) => event.persisted && location.reload());
const arrival = recall("arrival") ?? {};
remember("arrival", null);
say(arrival.words ?? recall("decisions")?.at(-1)?.words ?? "");
document.getElementById(arrival.focus)?.focus();
offerUndo(recall("decisions") ?? []);
