"use strict";

const refreshEvery = 2000;
const $ = (id) => document.getElementById(id);
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

// Strings become text nodes, never markup: errors quote what tenants wrote.
function el(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// The search and the chosen shard live in the address, so that a view can be shared.
const filter = new URLSearchParams(location.search);

function setFilter(key, value) {
  value === "" ? filter.delete(key) : filter.set(key, value);
  history.replaceState(null, "", filter.size ? `?${filter}` : location.pathname);
  refresh();
}

function showShards(shards) {
  // The buttons are kept between refreshes, so that they keep the keyboard's focus.
  const map = $("shards");
  if (map.children.length !== shards.length) {
    map.replaceChildren(...shards.map((_, i) => {
      const button = el("button", "");
      button.onclick = () => setFilter("shard", filter.get("shard") === String(i) ? "" : String(i));
      return button;
    }));
  }
  shards.forEach((s, i) => {
    const meter = el("span", "meter");
    for (const state of ["healthy", "moving", "unhealthy"].filter((state) => s[state] > 0)) {
      meter.appendChild(el("i", state)).style.flexGrow = s[state];
    }
    let detail = s.queued + s.busy > 0 ? `${s.busy} busy, ${s.queued} queued` : "idle";
    if (s.unhealthy > 0) detail = `${s.unhealthy} unhealthy`;
    if (!s.owned) detail = "not owned here";
    const button = map.children[i];
    button.className = `shard ${s.unhealthy > 0 ? "troubled" : ""} ${s.owned ? "" : "elsewhere"}`;
    button.ariaPressed = filter.get("shard") === String(i);
    button.replaceChildren(el("small", "", `shard ${i}`), el("b", "", s.healthy + s.moving + s.unhealthy), meter, el("small", "", detail));
  });
  const sum = (key) => shards.reduce((n, s) => n + s[key], 0);
  $("summary").textContent = `${count(sum("healthy") + sum("moving") + sum("unhealthy"), "tenant")}, ` +
    `${sum("unhealthy")} unhealthy, on ${sum("owned")} of ${count(shards.length, "shard")}`;
}

function partsOf(tenant) {
  const lines = [];
  for (const p of tenant.parts.filter((p) => p.error || p.waiting)) {
    const failures = p.failures ? `, ${count(p.failures, "failure")} in a row` : "";
    lines.push(el("div", "", el("b", "", p.name), el("small", "", ` ${p.state}${failures}`), el("code", "", p.error || `waiting for ${p.waiting}`)));
  }
  if (lines.length === 0 && tenant.waiting) lines.push(el("code", "", `waiting for ${tenant.waiting}`));
  const calm = tenant.parts.filter((p) => !p.error && !p.waiting);
  return [...lines, el("small", "", calm.map((p) => `${p.name} ${p.state}`).join(", "))];
}

function tenantRow(t) {
  const flags = [t.reason, t.degraded && "degraded", t.stuck && "stuck"].filter(Boolean);
  const bad = t.phase === "failed" || t.degraded || t.stuck;
  const since = new Date(t.since);
  return el("tr", "", el("td", "", t.name), el("td", "", t.shard), el("td", bad ? "bad" : "", [t.phase, ...flags].join(", ")),
    el("td", "", since.toLocaleString([], {month: "short", day: "numeric", hour: "2-digit", minute: "2-digit"})), el("td", "", ...partsOf(t)));
}

const leakRow = (e) => el("tr", "", ...[e.tenant || "(shared)", e.owner, e.kind, e.count].map((text) => el("td", "", text)));

const shown = {};

function showTable(id, {total, rows = []}, toRow, none) {
  // Unchanged rows are left alone, so that an error can be selected and copied.
  const content = JSON.stringify(rows);
  if (shown[id] !== content) {
    shown[id] = content;
    $(id).tBodies[0].replaceChildren(...rows.map(toRow));
  }
  $(id).hidden = total === 0;
  const more = total > rows.length ? `The first ${rows.length} of ${total.toLocaleString("en")}.` : "";
  $(`${id}-note`).textContent = total === 0 ? none : more;
}

function show(overview) {
  const search = filter.get("search"), shard = filter.get("shard");
  document.title = `Tenantry: ${overview.name}`;
  $("name").textContent = overview.name;
  showShards(overview.shards);
  $("heading").textContent = search || shard ? `Tenants${shard ? ` of shard ${shard}` : ""}${search ? " that match" : ""}` : "Unhealthy tenants";
  showTable("tenants", overview.tenants, tenantRow, search || shard ? "None in this replica." : "None.");
  const held = Object.entries(overview.held).map(([kind, n]) => `${kind} ${n.toLocaleString("en")}`);
  $("held").textContent = `Held: ${held.join(", ") || "nothing"}`;
  showTable("leaks", overview.leaks, leakRow, "Nothing overstays.");
}

let timer, latest = 0;

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  let overview, failure;
  try {
    const response = await fetch(`overview.json?${filter}`, {signal: AbortSignal.timeout(10000)});
    if (!response.ok) throw new Error(`status ${response.status}`);
    overview = await response.json();
  } catch (error) {
    failure = error;
  }
  if (turn !== latest) return; // a later request has other filters
  timer = setTimeout(refresh, refreshEvery);
  $("offline").hidden = !failure;
  if (failure) {
    $("offline").textContent = `The process does not answer (${failure.message}). This is its last known state.`;
  } else {
    show(overview);
  }
}

$("search").value = filter.get("search") ?? "";
$("search").oninput = () => setFilter("search", $("search").value.trim());
refresh();
