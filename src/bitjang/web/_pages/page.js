// Keeps the page current, and decides in place. Without it the forms still work.
// A request on the screen never gives way to another, so a click lands on what was read.
"use strict";
const { view, perPage, mostKept } = document.body.dataset;
const list = document.getElementById("requests");
const stale = document.getElementById("stale");
const live = (root) => [...root.querySelectorAll("[data-live]")];
const isOpen = (card) => card.querySelector(".answer.open") !== null;
// Each live element as the server last sent it. One that has not changed keeps what was typed.
const sent = new WeakMap();
const note = (root) => live(root).forEach((each) => sent.set(each, each.outerHTML));
// An update that began before a decision ended may be older than that decision's answer.
let decisions = 0;

async function load(url, options) {
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(20000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return { ok: response.ok && "view" in page.body.dataset, page };
}

function merge(page) {
  const fresh = new Map(live(page).map((each) => [each.dataset.live, each]));
  const changed = live(document)
    .map((old) => [old, fresh.get(old.dataset.live), old.closest("article")])
    .filter(([old, next]) => next && next.outerHTML !== sent.get(old));
  for (const [old, , card] of changed) {
    // A settled request keeps its height, or the next one's buttons would move under the pointer.
    if (old.matches(".answer.open")) card.style.minHeight = getComputedStyle(card).height;
  }
  for (const [old, next, card] of changed) {
    const hadFocus = old.contains(document.activeElement);
    if (hadFocus && !card) continue;
    sent.set(next, next.outerHTML);
    old.replaceWith(next);
    if (hadFocus) card.focus({ preventScroll: true });
  }
  document.title = page.title;
}

async function update() {
  const url = new URL(view === "request" ? "./request" : location.href, location.href);
  if (view === "request") url.searchParams.set("id", document.querySelector("article").id);
  if (list) {
    // Nobody is pointing at a hidden page, so what is settled can go.
    if (document.hidden) [...list.children].forEach((card) => isOpen(card) || card.remove());
    const cards = [...list.children].sort((a, b) => isOpen(a) - isOpen(b));
    url.searchParams.set("keep", cards.slice(-mostKept).map((card) => card.id).join());
  }
  const before = decisions;
  const { ok, page } = await load(url);
  if (!ok) throw new Error("refused");
  if (before !== decisions) return;
  for (const card of list ? [...page.getElementById("requests").children] : []) {
    const room = [...list.children].filter(isOpen).length < perPage;
    if (room && isOpen(card) && !document.getElementById(card.id)) {
      note(card);
      list.append(card);
    }
  }
  merge(page);
}

async function keepUpdating() {
  try {
    await update();
    stale.textContent = "";
  } catch {
    stale.textContent = "This page is not up to date. Check your connection, or sign in again.";
  }
  setTimeout(keepUpdating, 3000);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  const card = form.closest("article");
  if (!card) return;
  event.preventDefault();
  if (card.hasAttribute("aria-busy")) return;
  const notice = card.querySelector(".notice");
  const unknown = "Your answer may not have arrived. Reload the page to see.";
  const body = new URLSearchParams(new FormData(form, event.submitter));
  card.setAttribute("aria-busy", "true");
  try {
    const { ok, page } = await load(form.action, { method: "POST", body });
    notice.textContent = ok ? "" : page.querySelector("main .notice")?.textContent || unknown;
    if (page.getElementById(card.id)) merge(page);
  } catch {
    notice.textContent = unknown;
  }
  decisions += 1;
  card.removeAttribute("aria-busy");
});

// A message links to `#ID`. That request may be on a later page, or decided by now.
function follow() {
  const id = location.hash.slice(1);
  if (list && id && !document.getElementById(id)) {
    location.replace(`./request?${new URLSearchParams({ id })}`);
  }
}

note(document);
follow();
addEventListener("hashchange", follow);
if (["waiting", "request", "decided", "remembered"].includes(view)) setTimeout(keepUpdating, 3000);
