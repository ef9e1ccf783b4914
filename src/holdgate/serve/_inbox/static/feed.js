// Keeps the waiting page current without moving anything that the reviewer may be aiming at.
// New calls go at the end. A call that changes elsewhere keeps its place and size, and is stamped.
// Only the reviewer's own action takes anything away.
"use strict";

const feed = one("#feed");
const POLL_MS = 1500;
const SETTLE_MS = 600;
const OPEN = ".card:not(.outdated)";
const UNFINISHED = ":is([data-status=held], [data-status=in_doubt], [data-status=approved], [data-status=running])";
const DONE = `.outdated, .receipt:not(${UNFINISHED}), .receipt[data-status=in_doubt]`;

const pauses = new WeakMap();

/** Deafen the buttons that decide, for as long as it takes to notice that the page has changed. */
function pause(within = document) {
  for (const button of all("[data-decides]:not(.panel) button", within)) {
    button.ariaDisabled = "true";
    clearTimeout(pauses.get(button));
    pauses.set(button, setTimeout(() => (button.ariaDisabled = null), SETTLE_MS));
  }
}

/** Show the reviewer's own decision. */
function settle(receipts) {
  for (const receipt of receipts) one(`${OPEN}[data-id="${receipt.dataset.id}"]`, feed)?.replaceWith(receipt);
  for (const form of all(".whole", feed)) {
    if (all(OPEN, form.parentElement).length < 2) form.remove();
  }
  pause();
  count();
}

function clear() {
  for (const call of all(DONE, feed)) call.remove();
  for (const run of all(".run", feed)) if (!one("article", run)) run.remove();
  settle([]);
}

function update(call, receipt) {
  if (call.matches(".receipt")) {
    const last = all("article", feed).at(-1) === call;
    if (!last) call.style.height = `${call.getBoundingClientRect().height}px`;
    call.replaceChildren(...receipt.cloneNode(true).children);
  } else {
    call.classList.add("outdated");
    call.removeAttribute("id");
    // What was typed stays, to be read and copied.
    for (const button of all("button", call)) button.disabled = true;
    const stamp = document.createElement("p");
    stamp.className = "stamp";
    stamp.append(one(".badge", receipt).cloneNode(true), one("p", receipt).textContent);
    one(".stamp", call)?.remove();
    one(".actions", call).append(stamp);
  }
  Object.assign(call.dataset, receipt.dataset);
}

function isShown(call) {
  const kind = call.matches(".card") ? OPEN : "article";
  return one(`${kind}[data-id="${call.dataset.id}"]`, feed) !== null;
}

function append(run) {
  const known = all("article", run).filter(isShown);
  const added = all("article", run).filter((call) => !known.includes(call));
  const last = feed.lastElementChild;
  if (added.length && last?.dataset.group === run.dataset.group && !one(".whole", last)) {
    one(".calls", last).append(...added);
    pause(last);
  } else if (added.length) {
    // A copy, since the original still has to say which calls its run holds.
    const copy = run.cloneNode(true);
    for (const call of all("article", copy).filter(isShown)) call.remove();
    feed.append(copy);
    pause(copy);
  }
  return added.filter((call) => call.matches(".card")).length;
}

/** A run is approved as one only where every call of it stands together, above the button. */
function offerWhole(run, fresh) {
  const form = one(".whole", run);
  const together = fresh && all("input", fresh).every((input) => one(`${OPEN}[data-id="${input.name}"]`, run));
  const versions = (of) => new URLSearchParams(new FormData(of)).toString();
  if (!together) form?.classList.add("void");
  else if (form ? versions(form) !== versions(fresh) : run === feed.lastElementChild) {
    if (form) form.replaceWith(fresh.cloneNode(true));
    else one(".calls", run).append(fresh.cloneNode(true));
    pause(one(".whole", run));
  }
}

function merge(page) {
  for (const receipt of all("#receipts > article", page)) {
    for (const call of all(`article[data-id="${receipt.dataset.id}"]:not(.sending)`, feed)) {
      if (Number(receipt.dataset.version) > Number(call.dataset.version)) update(call, receipt);
    }
  }
  const added = all(".run", page).reduce((sum, run) => sum + append(run), 0);
  for (const run of all(".run", feed)) offerWhole(run, one(`[data-group="${run.dataset.group}"] .whole`, page));
  one("#more").replaceWith(one("#more", page));
  if (added) setText(one("#announcer"), `${added} new; ${all(OPEN, feed).length} waiting.`);
  showTimes();
  count();
}

function count() {
  const waiting = all(OPEN, feed).length;
  const doubts = all(`${OPEN}[data-status=in_doubt]`, feed).length;
  const shown = `${waiting}${one("#more a") ? "+" : ""}`;
  document.title = `${waiting ? `(${shown}) ` : ""}Waiting · holdgate`;
  setText(one("#count"), waiting ? shown : "");
  setText(one("#alarm"), `${doubts} in doubt`);
  one("#alarm").hidden = !doubts;
  one("#clear").hidden = !one(DONE, feed);
}

let tag = "";
let timer;
let latest = 0;

async function poll({ afresh = false } = {}) {
  clearTimeout(timer);
  const turn = ++latest;
  const query = new URLSearchParams(location.search);
  query.set("watch", all(`article${UNFINISHED}`, feed).slice(0, 200).map((call) => call.dataset.id));
  try {
    const options = { headers: { "If-None-Match": afresh ? "" : tag }, signal: AbortSignal.timeout(15000) };
    const { response, page } = await request(`${base}/feed?${query}`, options);
    // An answer from before the reviewer's last decision could bring its call back.
    if (turn !== latest) return;
    if (response.status !== 304) {
      tag = response.headers.get("ETag");
      merge(page);
    }
    setText(one("#toast"), "");
  } catch (error) {
    if (turn !== latest) return;
    setText(one("#toast"), error.message);
  }
  timer = setTimeout(poll, document.hidden ? 5 * POLL_MS : POLL_MS);
}

if (feed) {
  count();
  timer = setTimeout(poll, POLL_MS);
  one("#clear").onclick = clear;
  one("#alarm").onclick = () => select(one(`${OPEN}[data-status=in_doubt]`));
  document.addEventListener("visibilitychange", () => {
    if (!document.hidden) {
      pause();
      poll();
    } else if (!one(".outdated .panel.open")) clear();
  });
}
