// Sending decisions, and showing what came of them.
"use strict";

const SLOW_MS = 5000;

function select(call) {
  call?.focus({ preventScroll: true });
  call?.scrollIntoView({ block: call.offsetHeight > innerHeight - 120 ? "start" : "nearest" });
}

/** Whether some of an element shows between the bars at the top and at the bottom. */
function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > one(".top").offsetHeight && top < innerHeight - (one("#many")?.offsetHeight ?? 0);
}

function isUncovered(button) {
  const { x, y, width, height } = button.getBoundingClientRect();
  return button.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}

/** Post a form. If it is refused, say so beside it and give null. */
async function send(form, problem, submitter) {
  const url = new URL(form.action);
  if (isList) url.searchParams.set("listed", "");
  problem.replaceChildren();
  const slow = setTimeout(() => showProblem(problem, new Error("This is sent, and the inbox has not answered yet.")), SLOW_MS);
  try {
    const answer = await request(url, { method: "POST", body: new URLSearchParams(new FormData(form, submitter)) });
    problem.replaceChildren();
    return answer;
  } catch (error) {
    showProblem(problem, error);
    markFaults(form, error.cause?.dataset.fields.split(" ") ?? []);
    problem.scrollIntoView({ block: "nearest" });
    return null;
  } finally {
    clearTimeout(slow);
  }
}

async function decide(form, submitter) {
  const whole = form.matches(".whole");
  const calls = whole ? all(OPEN, form.parentElement) : [form.closest("article")];
  const problem = one(".problem", whole ? form : calls[0]);
  if (calls.some((call) => call.matches(".sending, .outdated"))) return;
  if (whole && one(`${OPEN} .panel.open`, form.parentElement)) {
    return setText(problem, "One of these calls has a form open. Send or cancel it first.");
  }
  for (const call of calls) call.classList.add("sending", "sent");
  const answer = await send(form, problem, submitter);
  for (const call of calls) call.classList.remove("sending");
  if (answer) calls.forEach(forgetDraft);
  if (!feed) return answer && location.replace(one(".title a").href);
  if (answer) {
    const settled = all("#settled > article", answer.page);
    const stayed = [document.body, form, ...calls].includes(document.activeElement.closest("article, .whole, body"));
    if (whole) form.replaceWith(summaryOf(settled));
    settle(settled);
    // The focus goes to a call and to no button, so that another press of Enter decides nothing.
    if (stayed) select(settled.find((call) => !["applied", "dropped"].includes(call.dataset.status)) ?? settled.at(-1));
    setText(one("#announcer"), settled.map((call) => call.dataset.standing).join(", "));
  }
  poll({ afresh: true });
}

function summaryOf(calls) {
  const summary = Object.assign(document.createElement("p"), { className: "summary", role: "status" });
  summary.dataset.ids = calls.map((call) => call.dataset.id);
  return summary;
}

function summarise(summary) {
  const latest = (id) => all(`article[data-id="${id}"]`).at(-1);
  const calls = summary.dataset.ids.split(",").map(latest).filter(Boolean);
  const counts = [...Map.groupBy(calls, (call) => call.dataset.standing.toLowerCase())];
  setText(summary, `Of the ${calls.length} that you approved: ${counts.map(([word, some]) => `${some.length} ${word}`).join(", ")}.`);
  summary.classList.toggle("bad", calls.some((call) => ["failed", "in_doubt", "denied", "stale", "invalid"].includes(call.dataset.status)));
}

/** Send a form that leads to another page. A failure leaves this one standing. */
async function go(form) {
  if (form.matches(".sending")) return;
  form.classList.add("sending");
  const answer = await send(form, one(":scope > .problem", form.parentElement) ?? one("#toast"));
  form.classList.remove("sending");
  if (!answer) return;
  const onward = new URL(answer.response.headers.get("Location"), location);
  if (onward.pathname !== location.pathname || !onward.hash) return location.assign(onward);
  form.classList.remove("open");
  await poll({ afresh: true });
  one(onward.hash).scrollIntoView({ block: "nearest" });
}

document.addEventListener("feedchange", () => all(".summary").forEach(summarise));

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches("[data-decides], [data-goes]")) return;
  event.preventDefault();
  if (form.matches(".who")) sessionStorage.clear();
  if (form.matches(".who")) go(form);
  else if (!isOnScreen(form)) form.scrollIntoView({ block: "nearest" });
  else if (form.matches("[data-goes]")) go(form);
  else decide(form, event.submitter);
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  // The second half of a double click lands on whatever the first has brought there. A key's `detail` is 0.
  if (event.detail > 1 ? button.closest(".run") : event.detail && button.ariaDisabled) event.preventDefault();
  else if (!event.detail && button.form?.matches("[data-decides], [data-goes]") && button.type === "submit" && !isUncovered(button)) {
    event.preventDefault();
    button.scrollIntoView({ block: "center" });
  } else if (button.matches("[data-opens]")) openPanel(button);
  else if (button.matches("[data-closes]")) closePanel(button.form);
});
