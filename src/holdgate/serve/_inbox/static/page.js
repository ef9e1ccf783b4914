// What every page needs: requests, local times, and signing in from a link.
"use strict";

const base = document.documentElement.dataset.base;
const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

/** Ask the inbox for a fragment. A refusal is thrown as an Error in the server's words. */
async function request(url, options = {}) {
  let response;
  try {
    response = await fetch(url, { ...options, headers: { "X-Holdgate-Fragment": "1", ...options.headers } });
  } catch {
    throw new Error("The inbox cannot be reached. Is it still running?");
  }
  const text = await response.text();
  if (response.status >= 400) throw new Error(text.charAt(0).toUpperCase() + text.slice(1));
  return { response, page: new DOMParser().parseFromString(text, "text/html") };
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en");

function showTimes(within = document) {
  for (const time of all("time", within)) {
    const moment = new Date(time.dateTime);
    const seconds = (moment - Date.now()) / 1000;
    const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? [];
    const soon = seconds > 5 ? "within a minute" : "just now";
    time.title ||= moment.toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
    if (time.dataset.style === "exact") setText(time, time.title);
    else setText(time, unit ? relative.format(Math.trunc(seconds / length), unit) : soon);
  }
}

// The token comes after the #, which no server or proxy sees, and leaves the address bar before it is used.
async function signInFromLink() {
  if (!location.hash.startsWith("#token=")) return;
  const written = location.hash.slice("#token=".length);
  history.replaceState(null, "", location.pathname + location.search);
  try {
    const body = new URLSearchParams({ token: decodeURIComponent(written) });
    await request(`${base}/sign-in`, { method: "POST", body });
    location.reload();
  } catch (error) {
    setText(one(".alone .problem") ?? one("#toast"), error.message);
  }
}

addEventListener("hashchange", signInFromLink);
signInFromLink();
showTimes();
setInterval(showTimes, 20000);
