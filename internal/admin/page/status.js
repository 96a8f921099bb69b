// Fetches status.json once a second, and draws the headline, the notices and the list of pools.

import { el, hasSelection, time, update } from "./dom.js";
import { details, isOver, stateOf, summary } from "./pool.js";

const byId = (id) => document.getElementById(id);
const names = (pools) => (pools.length > 2 ? `${pools.length} pools` : pools.map((pool) => pool.name).join(" and "));
const clock = (secondsAgo) => new Date(Date.now() - 1000 * secondsAgo).toLocaleTimeString();

// A wrong set-up shows only when a request comes, so one that has not shown for a while may have been mended.
const isCurrent = (problem) => problem.last_seen_seconds < 10;

// notice shows the first line of its text, and folds away any others.
function notice(tone, title, text) {
  const [first, ...more] = text.split("\n");
  return el("div", { class: `notice ${tone}` }, el("b", {}, `${title} `), first,
    more.length > 0 && el("details", {}, el("summary", {}, `${more.length} more`), more.join("\n")));
}

// Each kind of notice has a place of its own, so that selected text in one never hides another.
function notices(status) {
  const cutOff = status.pools.filter((pool) => pool.fleet?.error), shadowed = status.pools.filter((pool) => pool.shadow);
  return [
    status.draining && notice("warn", "Draining.", "The server is stopping."),
    status.policy.error && notice("bad", "The last reload failed, and the older policy is in force.", status.policy.error),
    status.tls_failed && notice("bad", "The TLS files are bad, and the older ones are in force.", "The log says why."),
    status.problems.map((p) => notice(isCurrent(p) ? "bad" : "warn", `Misconfigured: ${p.name}. Last seen ${time(p.last_seen_seconds)} ago.`, p.advice)),
    cutOff.length > 0 && notice("bad",
      `No store for ${time(Math.max(...cutOff.map((pool) => pool.fleet.lease_age_seconds)))}, in ${names(cutOff)}.`, cutOff[0].fleet.error),
    status.mode === "shadow"
      ? notice("warn", "Shadow mode.", "Nothing is refused or delayed. Run extproc advise for limits, then enforce.")
      : shadowed.length > 0 && notice("warn", `Shadow mode in ${names(shadowed)}.`, "Nothing there is refused or delayed."),
  ].map((kind) => el("div", {}, kind));
}

// headline gives the worst that is true, and whether it is trouble.
function headline({ mode, draining, problems, pools, policy, tls_failed }) {
  const current = problems.find(isCurrent), state = mode === "shadow" ? "Shadow mode" : "Enforcing";
  const shedding = pools.filter((pool) => pool.activity.shedding), queueing = pools.filter((pool) => pool.queue.length);
  const short = pools.filter((pool) => pool.activity.would_shed || isOver(pool)), cutOff = pools.filter((pool) => pool.fleet?.error);
  const tooLarge = pools.filter((pool) => pool.activity.too_large);
  if (current) return [`Misconfigured since ${clock(current.first_seen_seconds)}, so the limits may not hold`, true];
  if (draining) return ["Stopping", true];
  if (shedding.length) return [`${state}, shedding in ${names(shedding)}`, true];
  if (short.length && mode === "shadow") return [`${state}, short of room in ${names(short)}`, true];
  if (cutOff.length) return [`${state}, without the fleet's store since ${clock(cutOff[0].fleet.lease_age_seconds)}`, true];
  if (policy.error || tls_failed) return [`${state}, but a reload has failed`, true];
  if (problems.length) return [`${state}; last seen misconfigured ${time(Math.min(...problems.map((p) => p.last_seen_seconds)))} ago`, false];
  if (queueing.length) return [`${state}, queueing in ${names(queueing)}`, false];
  if (short.length) return [`${state}, short of room in ${names(short)}`, false];
  return [`${state}, ${tooLarge.length ? `with bodies too large for ${names(tooLarge)}` : "within limits"}`, false];
}

function setHeadline([text, isTrouble], ...rest) {
  update(byId("facts"), [el("b", { class: isTrouble ? "state bad" : "" }, text), ...rest]);
  document.title = isTrouble ? `▲ ${text} · Plimsoll` : "Plimsoll";
}

const cards = new Map();

const fetchStatus = (open) => fetch(`status.json?open=${open}`, { signal: AbortSignal.timeout(8000) }).then((r) => r.json());

// fillIn draws a card that is opened while the page is paused, and leaves the rest as it was.
async function fillIn(name, card) {
  if (card.querySelector("section")) return;
  const status = await fetchStatus(name).catch(() => null), pool = status?.pools.find((pool) => pool.name === name);
  update(card.lastChild, pool ? details(pool, status) : [el("p", {}, "Plimsoll is not answering, or the pool has gone.")]);
}

function newCard(name) {
  const card = el("details", {}, el("summary", {}), el("div", { class: "body" }));
  card.addEventListener("pointerdown", () => (card.dataset.chosen = "yes"));
  card.firstChild.addEventListener("click", () => (card.dataset.chosen = "yes"));
  card.addEventListener("toggle", () => card.open && (byId("pause").checked ? fillIn(name, card) : load()));
  return card;
}

function drawPools(status) {
  const list = byId("pools"), focused = document.activeElement, mayMove = !hasSelection(list);
  const pools = status.pools.toSorted((a, b) => stateOf(a).rank - stateOf(b).rank), present = new Set(pools.map((pool) => pool.name));
  const anyShort = pools.some(({ activity }) => activity.shedding || activity.would_shed);
  for (const [name, card] of cards) {
    if (!present.has(name) && cards.delete(name)) card.remove();
  }
  pools.forEach((pool, i) => {
    if (!cards.has(pool.name)) cards.set(pool.name, list.appendChild(newCard(pool.name)));
    const card = cards.get(pool.name);
    if (mayMove && list.children[i] !== card) {
      const scrolled = [...card.querySelectorAll(".scroll")].map((box) => [box, box.scrollLeft]); // which a move resets
      list.insertBefore(card, list.children[i]);
      for (const [box, left] of scrolled) box.scrollLeft = left;
    }
    // The pool that is worst off opens by itself, and stays open until another takes its place. A reader's choice stands.
    if (!card.dataset.chosen && !hasSelection(card)) card.open = pools.length <= 2 || (anyShort ? i === 0 : card.open);
    update(card.firstChild, summary(pool));
    update(card.lastChild, pool.history ? details(pool, status) : []);
  });
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

let answeredAt = Date.now(), loads = 0;

async function load() {
  const open = [...cards].filter(([, card]) => card.open).map(([name]) => name), number = ++loads;
  const status = await fetchStatus(open).catch(() => null);
  if (number !== loads) return; // a later one is on its way
  document.body.className = status ? "" : "stale";
  if (!status) {
    setHeadline([`Not answering since ${new Date(answeredAt).toLocaleTimeString()}`, true]);
    update(byId("notices"), [el("div", {}, notice("bad", "Plimsoll is not answering.", "What is below is out of date."))]);
    return;
  }
  answeredAt = Date.now();
  setHeadline(headline(status), ` · policy loaded ${time(status.policy.age_seconds)} ago · `, el("span", { class: "version" }, status.version));
  update(byId("notices"), notices(status));
  drawPools(status);
}

// A hidden tab goes on, so that its title shows trouble. The browser slows its timers.
for (;;) {
  if (!byId("pause").checked) await load().catch(reportError);
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
