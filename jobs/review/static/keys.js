// An element with `data-key` is pressed, or a field entered, by that key.

export function isTyping(element) {
  return element.matches("input:not([type=checkbox])");
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented || event.repeat) return;
  if (event.key === "Escape" && document.querySelector(":popover-open")) return;
  if (isTyping(event.target)) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const matching = [...document.querySelectorAll("[data-key]")].filter(
    (element) => element.dataset.key.toLowerCase() === event.key.toLowerCase() && element.checkVisibility(),
  );
  if (!matching.length) return;
  event.preventDefault();
  if (isTyping(matching[0])) matching[0].focus();
  else matching[0].click();
});
