// Mends how viser's panel takes keys and typed numbers. `hotkeys` and `style` are given before it.

// The script is sent again when the page reconnects, so the old listeners are removed.
window.panelListeners?.abort();
window.panelListeners = new AbortController();
const listen = (type, handler) =>
  window.addEventListener(type, handler, { capture: true, signal: window.panelListeners.signal });
document.head.appendChild(document.createElement("style")).textContent = style;

// viser would send a number at each keystroke, and drops the sign of the "-0" on the way to "-0.4".
// So it hears nothing of an edit until the box is left.
const isNumberBox = (element) => element.matches?.(".mantine-NumberInput-input");
const setText = (box, text) => Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, "value").set.call(box, text);
let before = "";
let isEdited = false;

listen("beforeinput", ({ target }) => {
  if (isNumberBox(target) && !isEdited) [before, isEdited] = [target.value, true];
});
for (const type of ["input", "change"]) {
  listen(type, (event) => {
    if (isNumberBox(event.target) && isEdited) event.stopPropagation();
  });
}
listen("focusout", ({ target }) => {
  if (!isNumberBox(target) || !isEdited) return;
  isEdited = false;
  const typed = target.value.trim() ? Number(target.value.replace(",", ".")) : NaN;
  target.value = before; // React notes this, and so sees the next value as a change
  setText(target, Number.isFinite(typed) ? typed.toFixed(2) : before);
  target.focus = () => {}; // or the box would take the focus back, to place its caret
  target.dispatchEvent(new Event("input", { bubbles: true }));
});

// viser ignores keys while a control has the focus, and the browser gives Space to that control.
listen("keydown", (event) => {
  const { target, key, code } = event;
  const isPlain = !(event.ctrlKey || event.metaKey || event.altKey);
  const isHotkey = isPlain && hotkeys.includes(key === " " ? "space" : key.toUpperCase());
  const isBox = isNumberBox(target);
  if (isBox && isEdited && (isHotkey || key === "Escape")) target.value = before;
  if (isHotkey && (isBox || target.matches("button, [type=checkbox]"))) {
    event.preventDefault();
    event.stopPropagation();
    target.blur();
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, code, bubbles: true }));
  } else if (isBox && (key === "Enter" || key === "Escape")) {
    event.preventDefault();
    event.stopPropagation();
    target.blur();
  } else if (isBox && (isEdited || key.length === 1)) {
    event.stopPropagation();
  }
});
