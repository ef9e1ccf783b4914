// The lists: searching, opening a call of the compact view, the counts, and rejecting many at once.
"use strict";

// A day is the reviewer's own, and the address keeps only the filters that are set.
one("#search")?.addEventListener("formdata", ({ formData }) => {
  const day = formData.get("since") || formData.get("until");
  formData.set("offset", day ? -new Date(`${day}T12:00`).getTimezoneOffset() : "");
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

function unfold(card) {
  card.classList.remove("folded");
  pause();
  select(card);
}

function showChosen() {
  const chosen = all(".corner :checked", feed).length;
  document.documentElement.classList.toggle("choosing", chosen > 0);
  // The bar is gone, and its reason must not go out with the calls that are chosen next.
  if (!chosen) one("#many").reset();
  if (!chosen) one("#many .problem").replaceChildren();
  const count = one("#all :checked") ? Number(one("#all [name=count]").value) : chosen;
  setText(one("#reject-many"), `Reject ${count.toLocaleString("en")} ${count === 1 ? "call" : "calls"}`);
}

/** Tick the page's calls, or those of them that had come by a sequence number. */
function choose(upTo = Infinity) {
  for (const box of all(`${OPEN} .corner input`, feed)) box.checked = Number(box.closest(".card").dataset.seq) <= upTo;
  showChosen();
}

function chooseNone() {
  if (document.activeElement.closest("#many")) presentCall()?.focus({ preventScroll: true });
  choose(-1);
}

/** Keep "all, on every page" true: its count, and a tick on each card that it covers. */
function renewAll(fresh) {
  const [old, upTo] = [one("#all"), one("#all :checked")?.value];
  const box = one("[name=all_up_to]", fresh);
  if (upTo && box && box.value !== upTo) return;
  const hadFocus = old.contains(document.activeElement);
  old.replaceWith(fresh);
  if (hadFocus) box?.focus();
  if (!upTo || !box) return;
  box.checked = true;
  choose(Number(upTo));
}

function showCounts() {
  const count = one("#count").textContent;
  document.title = `${count ? `(${count}) ` : ""}Waiting · holdgate`;
  one("#clear").hidden = !one(DONE, feed);
  showChosen();
}

async function rejectMany(event) {
  const form = event.target;
  event.preventDefault();
  if (form.matches(".sending")) return;
  form.classList.add("sending");
  const answer = await send(form, one(".problem", form));
  form.classList.remove("sending");
  if (answer) {
    settle(all("#settled > article", answer.page));
    form.reset();
    one("#many-said")?.remove();
    const said = Object.assign(one("#said", answer.page), { id: "many-said", className: "notice", role: "status" });
    document.body.append(said);
    setTimeout(() => said.remove(), 8000);
  }
  poll({ afresh: true });
}

if (isList) {
  showCounts();
  document.addEventListener("feedchange", showCounts);
  one("#clear").onclick = clear;
  one("#choose-all").onclick = () => choose(Number(one("#all :checked")?.value ?? Infinity));
  one("#choose-none").onclick = chooseNone;
  one("#many").onsubmit = rejectMany;
  document.addEventListener("change", ({ target }) => {
    if (target.matches("#all :checked")) choose(Number(target.value));
    else if (target.matches(".corner input") && one("#all input")) one("#all input").checked = false;
    showChosen();
  });
  feed.addEventListener("click", (event) => {
    const card = event.target.closest(".folded");
    if (event.target.matches(".to-bar")) one("#many-note").focus();
    if (!card || event.target.closest("label, button, a:not(.unfold)")) return;
    event.preventDefault();
    unfold(card);
  });
}
