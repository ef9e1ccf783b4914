// Opening forms, sending decisions, and the keyboard.
"use strict";

const FIELDS = "textarea, select, input:not([type=hidden])";

function select(call) {
  call?.focus({ preventScroll: true });
  call?.scrollIntoView({ block: call.offsetHeight > innerHeight - 120 ? "start" : "nearest" });
}

function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > one(".top").offsetHeight && top < innerHeight;
}

function openPanel(button) {
  const panel = one(`[data-panel="${button.dataset.opens}"]`, button.closest(".actions"));
  panel.classList.add("open");
  (one("[required]", panel) ?? one(FIELDS, panel) ?? one("[data-closes]", panel)).focus({ preventScroll: true });
  panel.scrollIntoView({ block: "nearest" });
}

function closePanel(panel) {
  panel.classList.remove("open");
  one(".problem", panel.parentElement)?.replaceChildren();
  one(`[data-opens="${panel.dataset.panel}"]`, panel.parentElement).focus();
  pause();
}

function isChanged(field) {
  return field.options ? !field.selectedOptions[0].defaultSelected : field.value !== field.defaultValue;
}

async function decide(form) {
  const whole = form.matches(".whole");
  const calls = whole ? all(OPEN, form.parentElement) : [form.closest(".card")];
  const problem = one(".problem", whole ? form : calls[0]);
  if (calls.some((call) => call.matches(".sending, .outdated"))) return;
  if (whole && one(`${OPEN} .panel.open`, form.parentElement)) {
    return setText(problem, "One of these calls has a form open. Send or cancel it first.");
  }
  problem.replaceChildren();
  for (const call of calls) call.classList.add("sending");
  try {
    const { page } = await request(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    if (!feed) return location.replace(one(".receipt a", page).href.split("#")[0]);
    const receipts = all(".receipt", page);
    const stayed = [document.body, form, ...calls].includes(document.activeElement.closest(".card, .whole, body"));
    settle(receipts);
    // The focus goes to the receipt, so that another press of the same keys decides nothing.
    if (stayed) select(receipts.at(-1));
    setText(one("#announcer"), receipts.map((receipt) => receipt.innerText).join(" "));
  } catch (error) {
    setText(problem, error.message);
    problem.scrollIntoView({ block: "nearest" });
  }
  for (const call of calls) call.classList.remove("sending");
  if (feed) poll({ afresh: true });
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches("[data-decides]")) return;
  event.preventDefault();
  if (!isOnScreen(form)) form.scrollIntoView({ block: "nearest" });
  else if (!event.submitter?.ariaDisabled) decide(form);
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  // The second half of a double click lands on whatever the first has brought there.
  if (event.detail > 1 && button.closest(".run")) event.preventDefault();
  else if (button.matches("[data-opens]")) openPanel(button);
  else if (button.matches("[data-closes]")) closePanel(button.form);
  else if (button.matches("#keys")) one("#help").showModal();
});

document.addEventListener("input", ({ target }) => {
  target.closest(".field")?.classList.toggle("changed", isChanged(target));
});

function step(by) {
  const calls = all("article");
  const at = calls.indexOf(document.activeElement.closest("article"));
  const ahead = at < 0 ? calls.slice(Math.max(calls.findIndex(isOnScreen), 0)) : calls.slice(at + 1);
  const candidates = by < 0 && at >= 0 ? calls.slice(0, at).reverse() : ahead;
  select(candidates.find((call) => !feed || call.matches(OPEN)));
}

function press(key) {
  const call = document.activeElement.closest("article");
  const within = key === "A" ? call?.closest(".run") : call;
  const button = within && one(`[data-key="${key}"]`, within);
  if (!button || button.disabled) return;
  if (!isOnScreen(call)) select(call);
  // No letter decides. It leads to the button, and Enter is the decision.
  else if (button.matches("[data-opens]") && !one(".panel.open", call)) openPanel(button);
  else button.focus();
}

const shortcuts = one("#shortcuts");
shortcuts.checked = localStorage.getItem("holdgate.shortcuts") !== "off";
shortcuts.onchange = () => localStorage.setItem("holdgate.shortcuts", shortcuts.checked ? "on" : "off");

const KEYS = {
  j: () => step(1),
  k: () => step(-1),
  c: () => feed && clear(),
  "?": () => one("#help").showModal(),
  ...Object.fromEntries([..."aAedr"].map((key) => [key, () => press(key)])),
};

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const panel = target.closest(".panel.open");
  if (event.isComposing || one("#help").open) return;
  if (key === "Enter" && panel && (event.ctrlKey || event.metaKey) && !event.repeat) {
    event.preventDefault();
    panel.requestSubmit();
  } else if (key === "Enter" && (target.matches(".panel input") || (event.repeat && target.matches("button")))) {
    event.preventDefault();
  } else if (key === "Escape" && panel) {
    closePanel(panel);
  } else if (shortcuts.checked && !target.matches(FIELDS) && !(event.ctrlKey || event.metaKey || event.altKey)) {
    if (!Object.hasOwn(KEYS, key)) return;
    event.preventDefault();
    KEYS[key]();
  }
});
