// An element with `data-key` is pressed, or a field entered, by that key. Where faces can be named, no letter is such
// a key: it begins the name. So a name that is typed without first entering its field decides nothing by mistake.

export function isTyping(element) {
  return element.matches("input:not([type=checkbox])");
}

const visible = (selector) => [...document.querySelectorAll(selector)].filter((each) => each.checkVisibility());

/** As in `data-key`. Many keyboards need Alt, or Alt with Ctrl, for a symbol. */
function nameOf({ key, ctrlKey, metaKey, altKey }) {
  if (metaKey || (ctrlKey && !altKey)) return `ctrl+${key.toLowerCase()}`;
  if (altKey && /^[a-z0-9]/i.test(key)) return "";
  return key === "Backspace" ? "delete" : key.toLowerCase();
}

function isForThePage(key, target) {
  if (!isTyping(target)) return key !== "enter" || !target.closest("a, button");
  // In a name's field that is still empty, symbols work too.
  return target.matches(".naming input") && !target.value && /^(ctrl\+.|[^\p{L}\p{N}])$/u.test(key);
}

addEventListener("keydown", (event) => {
  const key = nameOf(event);
  if (event.defaultPrevented || event.repeat || (key === "escape" && document.querySelector(":popover-open"))) return;
  if (!isForThePage(key, event.target)) {
    if (key === "escape") event.target.blur();
    return;
  }
  const [element] = visible("[data-key]").filter((each) => each.dataset.key === key);
  if (element) isTyping(element) ? element.focus() : element.click();
  else if (/^\p{L}$/u.test(key) || key === "dead") visible(".naming input")[0]?.focus({ preventScroll: true });
  if (element || key === "enter") event.preventDefault(); // Enter on a checkbox would submit its form
});
