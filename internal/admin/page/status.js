// Draws status.json once a second. Whatever came from a request is only ever added as text.

const svgTags = new Set(["svg", "path"]);

function el(tag, attributes, ...children) {
  const node = svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

const count = (n) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });

function size(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 5);
  return `${count(n / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

function time(seconds) {
  const [unit, name] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([unit]) => seconds >= 2 * unit) ?? [1, "s"];
  return `${Math.round(seconds / unit)} ${name}`;
}

const resources = { requests: { title: "Slots", show: count }, bytes: { title: "Bytes", show: size } };

function outOf(resource, { used, limit }) {
  return `${resources[resource].show(used[resource])} of ${resources[resource].show(limit[resource])}`;
}

// recently is the mean of a series over the last seconds.
function recently(pool, series, seconds) {
  const points = pool.history[series].slice(-Math.ceil(seconds / pool.history.step_seconds));
  return points.reduce((sum, n) => sum + n, 0) / (points.length || 1);
}

function stateOf(pool, shadow) {
  const rate = recently(pool, "shed", 3);
  const worst = pool.thresholds.find((t) => pool.sheds.some((s) => s.priority === t.priority && s.age_seconds < 5));
  if (worst) {
    const text = `▲ ${shadow ? "Would hold back" : "Shedding"} ${rate ? `${count(rate)}/s, ` : ""}up to ${worst.priority}`;
    return { tone: "bad", text, shedding: true };
  }
  if (pool.queue.length) return { tone: "warn", text: "◆ Queueing" };
  if (pool.sheds.length) return { tone: "warn", text: `◇ Last shed ${time(pool.sheds[0].age_seconds)} ago` };
  const rateIn = recently(pool, "admitted", 3);
  return { tone: "calm", text: rateIn || pool.used.requests ? `● Admitting ${count(rateIn)}/s` : "○ Idle" };
}

// closedTo lists the priorities that are not being admitted, for want of a resource.
function closedTo(pool, resource) {
  return pool.thresholds.filter((t) => t.reached && pool.used[resource] >= t.ceiling[resource]).map((t) => t.priority);
}

function bar(pool, resource, marks = () => []) {
  const whole = Math.max(pool.limit[resource], pool.used[resource], 1);
  const percent = (n) => (100 * n) / whole;
  return el("div", { class: `bar ${closedTo(pool, resource).length ? "bad" : "calm"}` },
    el("div", { class: "fill", style: { width: `${percent(pool.used[resource])}%` } }), marks(percent));
}

function loadLine(pool, resource, shadow) {
  const marks = (percent) => {
    // Thresholds too close to label apart share the label of the highest.
    const groups = [];
    for (const t of pool.thresholds) {
      const at = percent(t.ceiling[resource]), above = groups.at(-1);
      if (above && above.at - at < 15) above.members.push(t);
      else groups.push({ at, members: [t] });
    }
    return groups.map(({ at, members }, i) => {
      const reached = members.filter((t) => t.reached), named = reached.length ? reached : members;
      const names = named.length > 1 ? `${named[0].priority}…${named.at(-1).priority}` : named[0].priority;
      const early = at < 9 && (groups[i - 1]?.at ?? 100) - at > 35;
      return el("div", { class: `mark ${reached.length ? "" : "unused"} ${early ? "early" : ""}`, style: { left: `calc(${at}% - 1px)` } },
        el("span", {}, `${at < 20 && !early ? names.replace("-", "-\n") : names}\n`, el("small", {}, resources[resource].show(named[0].ceiling[resource]))));
    });
  };
  const closed = shadow ? [] : closedTo(pool, resource);
  const abandoned = pool.abandoned[resource];
  return el("section", { class: "loadline" },
    el("h3", {}, `${resources[resource].title}: ${outOf(resource, pool)} `,
      abandoned > 0 && `· ${resources[resource].show(abandoned)} ${shadow ? "more would be kept" : "kept"} for abandoned work `,
      el("span", { class: "faint" }, closed.length ? `· full for ${closed[0]}${closed.length > 1 ? " and below" : ""}` : "")),
    bar(pool, resource, marks));
}

function chart(title, history, lines) {
  const points = history.admitted.length, seconds = Math.max(points * history.step_seconds, 60);
  const highest = Math.max(1, ...lines.flatMap((line) => line.values));
  const magnitude = 10 ** Math.floor(Math.log10(highest));
  const top = [1, 1.5, 2, 3, 4, 5, 6, 8, 10].map((n) => n * magnitude).find((n) => n >= highest);
  const x = (i) => (100 - (100 * (points - 1 - i) * history.step_seconds) / seconds).toFixed(2);
  const paths = lines.flatMap(({ values, look }) => {
    if (!points) return [];
    const d = `M${values.map((n, i) => `${x(i)},${(100 - (100 * n) / top).toFixed(1)}`).join("L")}`;
    return [look !== "dashed" && el("path", { class: `area ${look}`, d: `${d}V100H${x(0)}Z` }), el("path", { class: `series ${look}`, d })];
  });
  return el("section", {},
    el("h3", {}, title, lines.map(({ name, look, values }) => el("span", { class: `key ${look}` }, `${name} ${count(values.at(-1) ?? 0)}`))),
    el("div", { class: "chart" },
      el("div", { class: "scale" }, el("span", {}, count(top)), el("span", {}, "0")),
      el("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title }, paths),
      el("div", { class: "span" }, el("span", {}, `${time(seconds)} ago`), el("span", {}, "now"))));
}

function table(title, rows, columns) {
  const shown = Object.entries(columns).filter(([, cell]) => rows.some(cell));
  return rows.length > 0 && el("section", { class: "wide" }, el("h3", {}, title),
    el("div", { class: "scroll" }, el("table", {},
      el("tr", {}, shown.map(([name]) => el("th", {}, name))),
      rows.map((row) => el("tr", {}, shown.map(([, cell]) => el("td", { title: cell(row) }, cell(row))))))));
}

const reasons = {
  queue_full: "no room to wait", timeout: "waited too long", overloaded: "wait cut short", deadline: "own deadline",
  too_large: "can never fit", deadlock: "all want more", stalled: "upload stalled", no_room: "would wait or be shed",
  draining: "server stopping", error: "see the log",
};

function details(pool, shadow) {
  const { history, queue } = pool;
  return [
    loadLine(pool, "requests", shadow),
    loadLine(pool, "bytes", shadow),
    ...(pool.undecoded ? [el("p", {}, "Compressed bodies weigh what is sent here, so the service may hold far more. See weigh: decoded and watch_bodies.")] : []),
    chart("Requests a second", history, [
      { name: "admitted", look: "calm", values: history.admitted },
      { name: shadow ? "would hold back" : "shed", look: "bad dashed", values: history.shed },
    ]),
    chart("Slots", history, [
      { name: "peak", look: "calm", values: history.peak },
      { name: pool.adaptive ? "adaptive limit" : pool.fleet ? "share" : "limit", look: "dashed", values: history.limit },
    ]),
    el("p", { class: "wide" }, el("b", {}, "Queue: "), `${count(queue.length)} of ${count(queue.size)} waiting, for up to ${queue.wait_seconds} s`),
    table("Heaviest tenants", pool.tenants, {
      Tenant: (t) => t.name, Slots: (t) => count(t.used.requests), Bytes: (t) => size(t.used.bytes), Waiting: (t) => count(t.waiting),
    }),
    table(shadow ? "Recently spared by shadow mode" : "Recent sheds, the last few of each priority", pool.sheds, {
      Ago: (s) => time(s.age_seconds), Priority: (s) => s.priority, Reason: (s) => `${s.reason}: ${reasons[s.reason]}`,
      Lacked: (s) => resources[s.resource].title.toLowerCase(),
      "Slots then": (s) => outOf("requests", s), "Bytes then": (s) => outOf("bytes", s),
      Weight: (s) => (s.weight ? size(s.weight) : ""), Rule: (s) => s.rule || "none", Tenant: (s) => s.tenant, Path: (s) => s.path,
    }),
  ].filter(Boolean);
}

function summary(pool, state) {
  const mini = (resource, unit) => el("span", { class: "mini" }, bar(pool, resource), outOf(resource, pool) + unit);
  return [
    el("span", { class: "name" }, pool.name), el("span", { class: `state ${state.tone}` }, state.text),
    mini("requests", " slots"), mini("bytes", ""), el("span", { class: "faint" }, `${count(pool.queue.length)} waiting`),
  ];
}

const notice = (tone, title, text) => el("p", { class: `notice ${tone}` }, el("b", {}, `${title} `), text);

function notices(status) {
  const shares = status.pools.filter((pool) => pool.fleet).map(({ name, limit, fleet }) =>
    notice(fleet.error ? "bad" : "calm", `Fleet share of ${name}:`,
      `${outOf("requests", { used: limit, limit: fleet.limit })} slots and ${outOf("bytes", { used: limit, limit: fleet.limit })}, among ${fleet.replicas} replicas.` +
      (fleet.error ? ` No lease for ${time(fleet.lease_age_seconds)}${fleet.fallback ? ", so this is the fallback" : ""}: ${fleet.error}` : "")));
  const trying = status.pools.filter((pool) => pool.shadow).map((pool) => pool.name);
  return [
    status.draining && notice("warn", "Draining.", "The server is stopping."),
    status.policy.error && notice("bad", "The last reload failed, and the older policy is in force.", `\n${status.policy.error}`),
    ...status.problems.map((p) => notice("bad", `Misconfigured: ${p.name}.`, p.advice)),
    status.mode === "shadow" && notice("warn", "Shadow mode.", "Nothing is refused or delayed. Run extproc advise for limits, then enforce."),
    status.mode !== "shadow" && trying.length > 0 &&
      notice("warn", `Shadow mode in ${trying.length > 3 ? `${trying.length} pools` : trying.join(", ")}.`, "Nothing there is refused or delayed."),
    ...shares,
  ].filter(Boolean);
}

const byId = (id) => document.getElementById(id);
const cards = new Map();
let latest;

function newCard() {
  const card = el("details", {}, el("summary", {}), el("div", { class: "body" }));
  card.firstChild.addEventListener("click", () => (card.dataset.chosen = "yes"));
  card.addEventListener("toggle", () => draw(latest));
  return byId("pools").appendChild(card);
}

function draw(status) {
  const shadow = status.mode === "shadow";
  const troubled = [];
  for (const pool of status.pools) {
    if (!cards.has(pool.name)) cards.set(pool.name, newCard());
    const card = cards.get(pool.name), state = stateOf(pool, pool.shadow), body = card.lastChild;
    // Beside pools that enforce, one in shadow mode is no trouble for the headline.
    if (state.shedding && pool.shadow === shadow) troubled.push(pool.name);
    // Pools in trouble come first, and the first of them opens unless the reader has chosen.
    card.style.order = pool.sheds[0]?.age_seconds < 60 ? -1 : 0;
    if (!card.dataset.chosen && (status.pools.length <= 2 || troubled[0] === pool.name)) card.open = true;
    card.firstChild.replaceChildren(...summary(pool, state));
    const scrolled = [...body.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
    body.replaceChildren(...(card.open ? details(pool, pool.shadow) : []));
    body.querySelectorAll(".scroll").forEach((box, i) => (box.scrollLeft = scrolled[i] ?? 0));
  }
  for (const [name, card] of cards) {
    if (!status.pools.some((pool) => pool.name === name) && cards.delete(name)) card.remove();
  }
  const where = troubled.length > 2 ? `${troubled.length} pools` : troubled.join(" and ");
  const health = where ? `${shadow ? "short of room" : "shedding"} in ${where}` : "within limits";
  byId("facts").replaceChildren(el("b", {}, `${shadow ? "Shadow mode" : "Enforcing"}, ${health}`),
    ` · policy loaded ${time(status.policy.age_seconds)} ago · ${status.version}`);
  document.title = where ? "▲ Plimsoll" : "Plimsoll";
}

// A screen reader announces the notices whenever they are replaced.
function announce(nodes) {
  if (nodes.map((node) => node.textContent).join("") !== byId("notices").textContent) byId("notices").replaceChildren(...nodes);
}

async function refresh() {
  if (byId("pause").checked || (document.hidden && latest)) return;
  try {
    latest = await (await fetch("status.json", { signal: AbortSignal.timeout(5000) })).json();
  } catch {
    document.body.className = "stale";
    announce([notice("bad", "The server is not answering.", "What is below is out of date.")]);
    return;
  }
  document.body.className = "";
  announce(notices(latest));
  draw(latest);
}

for (;;) {
  await refresh().catch(reportError);
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
