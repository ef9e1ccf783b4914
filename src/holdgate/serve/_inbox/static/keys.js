// The keyboard. No letter decides: it leads to a button, and Enter is the decision.
"use strict";

function step(by) {
  const calls = all("article");
  const at = calls.indexOf(presentCall());
  const ahead = at < 0 ? calls.slice(Math.max(calls.findIndex(isOnScreen), 0)) : calls.slice(at + 1);
  const candidates = by < 0 && at >= 0 ? calls.slice(0, at).reverse() : ahead;
  select(candidates.find((call) => !isList || call.matches(OPEN)));
}

function press(key) {
  const call = document.activeElement.closest("article");
  const within = key === "A" ? call?.closest(".run") : call;
  const control = within && one(`[data-key="${key}"]`, within);
  if (!control || control.disabled) return;
  if (key === "x") control.click();
  else if (call.matches(".folded")) unfold(call);
  else if (!isOnScreen(call)) select(call);
  else if (control.matches("[data-opens]") && !one(".panel.open", call)) openPanel(control);
  else {
    control.focus();
    control.scrollIntoView({ block: "nearest" });
  }
}

const shortcuts = one("#shortcuts");
shortcuts.checked = localStorage.getItem("holdgate.shortcuts") !== "off";
shortcuts.onchange = () => localStorage.setItem("holdgate.shortcuts", shortcuts.checked ? "on" : "off");
one("#keys")?.addEventListener("click", () => one("#help").showModal());

const KEYS = {
  j: () => step(1),
  k: () => step(-1),
  R: () => one(".corner :checked") && one("#many-note").focus(),
  c: () => isList && clear(),
  "/": () => one("[type=search]")?.focus(),
  "?": () => one("#help").showModal(),
  ...Object.fromEntries([..."aAedrx"].map((key) => [key, () => press(key)])),
};

function onEnter(event) {
  const { target } = event;
  const form = target.closest(".panel.open, .answers");
  if (form && (event.ctrlKey || event.metaKey) && !event.repeat) {
    event.preventDefault();
    form.requestSubmit();
  } else if (target.matches("button, a, #many-note") ? event.repeat : target.matches(":is(.card, #many) input")) {
    // A browser would press the form's first button, and so decide.
    event.preventDefault();
  }
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const panel = target.closest(".panel.open");
  if (event.isComposing || one("#help").open) return;
  if (key === "Enter") onEnter(event);
  else if (key === "Escape" && panel) closePanel(panel);
  else if (key === "Escape" && one(".corner :checked") && !target.closest("#search")) chooseNone();
  else if (shortcuts.checked && !target.matches(FIELDS) && !(event.ctrlKey || event.metaKey || event.altKey)) {
    if (!Object.hasOwn(KEYS, key)) return;
    event.preventDefault();
    KEYS[key]();
  }
});
