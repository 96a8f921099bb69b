// Draws one pool: its line in the list, and its details.

import { count, el, size, time } from "./dom.js";

const resources = { requests: { title: "Slots", show: count }, bytes: { title: "Bytes", show: size } };

function outOf(resource, { used, limit }) {
  return `${resources[resource].show(used[resource])} of ${resources[resource].show(limit[resource])}`;
}

// Only shadow mode, or a limit that has just been lowered, lets a pool hold more than its limit.
export const isOver = ({ used, limit }) => used.requests > limit.requests || used.bytes > limit.bytes;

// stateOf says what a pool is doing. The lower its rank, the higher it stands on the page.
export function stateOf({ activity: { admitted, too_large, shedding, would_shed, last }, shadow, queue, used, limit }) {
  const upTo = ({ rate, priority, lacked }) => `${rate ? `${count(rate)}/s, ` : ""}up to ${priority}${lacked.tenant_max ? ", at tenant_max" : ""}`;
  if (shedding) return { rank: shedding.rank, tone: "bad", text: `▲ Shedding ${upTo(shedding)}` };
  if (queue.length) return { rank: 10, tone: "warn", text: "◆ Queueing" };
  if (would_shed) return { rank: 20 + would_shed.rank, tone: "warn", text: `△ Would hold back ${upTo(would_shed)}` };
  if (isOver({ used, limit })) return { rank: 25, tone: "warn", text: "△ Over its limit" };
  if (too_large) return { rank: 26, tone: "warn", text: `△ ${shadow ? "Would refuse" : "Refusing"} ${count(too_large)}/s as too large` };
  const text = admitted || used.requests ? `● Admitting ${count(admitted)}/s` : "○ Idle";
  if (!last) return { rank: 40, tone: "calm", text };
  const recent = last.age_seconds < 60, what = last.shadow ? "would have held one back" : "last refusal";
  return { rank: recent ? 30 : 40, tone: recent ? "warn" : "calm", text: `${text} · ${what} ${time(last.age_seconds)} ago` };
}

// A bar's colour says whether requests lack that resource. How full it is does not, since a large body can wait in a half-empty pool.
function shortage({ activity: { shedding, would_shed, awaited }, used, limit }, resource) {
  if (shedding?.lacked[resource]) return { tone: "bad", text: "requests are shed for want of these" };
  if (awaited?.includes(resource)) return { tone: "warn", text: "requests are waiting for these" };
  if (would_shed?.lacked[resource]) return { tone: "warn", text: "requests would lack these" };
  if (used[resource] > limit[resource]) return { tone: "warn", text: "over the limit" };
  return { tone: "calm" };
}

function bar(pool, resource, thresholds = []) {
  const percent = (n) => `${(100 * n) / Math.max(pool.limit[resource], pool.used[resource], 1)}%`;
  return el("div", { class: `bar ${resource} ${shortage(pool, resource).tone}` },
    el("div", { class: "fill", style: { width: percent(pool.used[resource]) } }),
    thresholds.map((t) => el("div", { class: "mark", style: { left: percent(t.ceiling[resource]) } })));
}

function loadLine(pool, resource) {
  const { title, show } = resources[resource], { tone, text } = shortage(pool, resource);
  const thresholds = pool.thresholds.filter((t) => t.reached).reverse(), abandoned = pool.abandoned[resource];
  return el("section", {},
    el("h3", {}, `${title}: ${outOf(resource, pool)}`,
      abandoned > 0 && ` · ${show(abandoned)} ${pool.shadow ? "more would be kept" : "kept"} for abandoned work`,
      text && el("span", { class: `state ${tone}` }, ` · ${text}`)),
    bar(pool, resource, thresholds),
    thresholds.length > 0 && el("div", { class: "faint" }, "Admits up to:",
      thresholds.map((t) => [" ", el("span", { class: "threshold" }, `${t.priority} `, el("b", {}, show(t.ceiling[resource])))])));
}

function chart(title, history, show, lines) {
  const points = history.admitted.length, seconds = Math.max(points * history.step_seconds, 60);
  const top = Math.ceil(Math.max(1, ...lines.flatMap((line) => line.values)));
  const x = (i) => (100 - (100 * (points - 1 - i) * history.step_seconds) / seconds).toFixed(2);
  const paths = lines.filter(() => points).map(({ values, look }) => {
    const d = `M${values.map((n, i) => `${x(i)},${(100 - (100 * n) / top).toFixed(1)}`).join("L")}`;
    return [look !== "dashed" && el("path", { class: `area ${look}`, d: `${d}V100H${x(0)}Z` }), el("path", { class: `series ${look}`, d })];
  });
  return el("section", { class: "third" },
    el("h3", {}, title, lines.map(({ name, look, values }) => [" ", el("span", { class: `key ${look}` }, `${name} ${show(values.at(-1) ?? 0)}`)])),
    el("div", { class: "chart" },
      el("div", { class: "scale" }, el("span", {}, show(top)), el("span", {}, "0")),
      el("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title }, paths),
      el("div", { class: "span" }, el("span", {}, `${time(seconds)} ago`), el("span", {}, "now"))));
}

// An empty table keeps its place, so that the others are not redrawn when it comes or goes.
function table(title, rows, columns) {
  const shown = Object.entries(columns).filter(([, cell]) => rows.some(cell));
  return el("section", { class: "wide" }, rows.length > 0 && [el("h3", {}, title),
    el("div", { class: "scroll" }, el("table", {},
      el("tr", {}, shown.map(([name]) => el("th", {}, name))),
      rows.map((row) => el("tr", {}, shown.map(([, cell]) => el("td", { class: cell(row).length > 30 ? "long" : "" }, cell(row)))))))]);
}

const reasons = {
  queue_full: "no room to wait", timeout: "waited too long", overloaded: "wait cut short", deadline: "own deadline",
  too_large: "can never fit", deadlock: "all uploads were waiting for bytes", stalled: "upload stalled", no_room: "could not be admitted at once",
  draining: "server stopping", error: "see the log",
};

function remarks({ queue, fleet, limit, undecoded }) {
  const share = (resource) => outOf(resource, { used: limit, limit: fleet.limit });
  return el("section", { class: "wide" },
    el("p", {}, el("b", {}, "Queue: "), `${count(queue.length)} of ${count(queue.size)} waiting, for up to ${queue.wait_seconds} s`),
    fleet && el("p", {}, el("b", {}, fleet.fallback ? "Fallback share: " : "Fleet share: "), `${share("requests")} slots and ${share("bytes")}, among ${fleet.replicas} replicas`),
    undecoded > 0 && el("p", {}, "Compressed bodies weigh what is sent here, so the service may hold far more. See weigh: decoded and watch_bodies."));
}

export function details(pool, { tenants_hashed }) {
  const { history } = pool, tenant = tenants_hashed ? "Tenant (name hashed)" : "Tenant";
  const limit = pool.adaptive ? "adaptive limit" : pool.fleet ? "share" : "limit";
  return [
    loadLine(pool, "requests"),
    loadLine(pool, "bytes"),
    chart("Requests a second", history, count, [
      { name: "admitted", look: "calm", values: history.admitted },
      (!pool.shadow || history.shed.some(Boolean)) && { name: "shed", look: "bad dashed", values: history.shed },
      (pool.shadow || history.would_shed.some(Boolean)) && { name: "would hold back", look: "warn dashed", values: history.would_shed },
    ].filter(Boolean)),
    chart("Slots", history, count, [{ name: "peak", look: "calm", values: history.peak }, { name: limit, look: "dashed", values: history.limit }]),
    chart("Bytes", history, size, [
      { name: "peak", look: "calm", values: history.peak_bytes }, { name: pool.fleet ? "share" : "limit", look: "dashed", values: history.limit_bytes },
    ]),
    remarks(pool),
    table("Heaviest tenants", pool.tenants, {
      [tenant]: (t) => t.name || "(no tenant)", Slots: (t) => count(t.used.requests), Bytes: (t) => size(t.used.bytes), Waiting: (t) => count(t.waiting),
    }),
    table("Requests that did not fit, the last few of each priority", pool.sheds, {
      Ago: (s) => time(s.age_seconds), Path: (s) => s.path, Outcome: (s) => (s.shadow ? "let in by shadow mode" : "refused"),
      Priority: (s) => s.priority, Reason: (s) => `${s.reason}: ${reasons[s.reason]}`, "Ran into": (s) => s.cause,
      "In use then": (s) => (s.reason === "too_large" ? "" : outOf(s.resource, s)),
      Weight: (s) => (s.weight ? size(s.weight) : ""), Rule: (s) => s.rule, [tenant]: (s) => s.tenant,
    }),
  ];
}

export function summary(pool) {
  const state = stateOf(pool), mini = (resource, unit) => el("span", { class: "mini" }, bar(pool, resource), outOf(resource, pool) + unit);
  return [
    el("span", { class: "name" }, pool.name, el("small", {}, pool.removed ? " removed, draining" : pool.shadow && " shadow")),
    el("span", { class: `state ${state.tone}` }, state.text),
    mini("requests", " slots"), mini("bytes", ""), el("span", { class: "faint" }, `${count(pool.queue.length)} waiting`),
  ];
}
