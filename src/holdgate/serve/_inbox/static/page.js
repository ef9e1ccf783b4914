// What every page needs: requests, local times, and signing in from a link.
"use strict";

const { base, who } = document.documentElement.dataset;
const PATIENCE_MS = 30000;
const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

/** Ask the inbox for a fragment. A refusal is thrown as an Error, whose `cause` is the server's paragraph. */
async function request(url, options = {}) {
  let response, text;
  try {
    response = await fetch(url, { ...options, signal: AbortSignal.timeout(PATIENCE_MS), headers: { "X-Holdgate-Fragment": "1", ...options.headers } });
    text = await response.text();
  } catch (error) {
    if (error.name !== "TimeoutError") throw new Error("The inbox cannot be reached. Is it still running?");
    throw new Error(`The inbox has not answered.${options.body ? " It may still do what you asked, and the page then shows that." : ""}`);
  }
  const page = new DOMParser().parseFromString(text, "text/html");
  if (response.status < 400) return { response, page };
  // What a proxy says in the inbox's place is not shown.
  throw new Error(`The inbox or its proxy answered with the error ${response.status}.`, { cause: one("#problem", page) });
}

function showProblem(place, error) {
  const [words, nodes] = error.cause ? [error.cause.textContent, error.cause.childNodes] : [error.message, [error.message]];
  place.classList.toggle("refusal", Boolean(error.cause));
  if (place.textContent !== words) place.replaceChildren(...nodes);
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en");
const exact = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium" });
const dated = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });

function showTimes() {
  for (const time of all("time")) {
    const moment = new Date(time.dateTime);
    const seconds = (moment - Date.now()) / 1000;
    const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? [];
    const soon = seconds > 5 ? "within a minute" : "just now";
    time.title ||= exact.format(moment);
    if (time.dataset.style === "exact") setText(time, time.title);
    else if (time.dataset.style === "date") setText(time, dated.format(moment));
    else setText(time, unit ? relative.format(Math.trunc(seconds / length), unit) : soon);
  }
}

// The token comes after the #, which no server or proxy sees, and leaves the address bar before it is used.
async function signInFromLink() {
  if (!location.hash.startsWith("#token=")) return;
  const written = location.hash.slice("#token=".length);
  history.replaceState(null, "", location.pathname + location.search);
  try {
    const body = new URLSearchParams(`token=${written.replaceAll("+", "%2B").replaceAll("&", "%26")}`);
    await request(`${base}/sign-in`, { method: "POST", body });
    location.reload();
  } catch (error) {
    // The toast would go with the next poll, and the old name would seem to be the link's.
    if (!one(".alone .problem")) one("main").insertAdjacentHTML("afterbegin", '<p class="problem" role="alert"></p>');
    showProblem(one(".alone .problem") ?? one("main > .problem"), error);
  }
}

// A redirect keeps the # of the address that was asked for.
one("#sign-in")?.addEventListener("submit", ({ target }) => (target.action = `${base}/sign-in${location.hash}`));
addEventListener("hashchange", signInFromLink);
signInFromLink();
showTimes();
setInterval(showTimes, 20000);
