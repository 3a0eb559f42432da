const POLL_MS = 1000;
const TREND_SAMPLES = 120;
const STATE_TONE = { connected: "good", pending: "warn", connecting: "bad", rejected: "bad" };

let previous = null;
let trend = [];

const perSecond = (n) => (n === null ? "\u2013" : `${n < 10 ? n.toFixed(1) : count(Math.round(n))}/s`);
const both = (upper, pick) => pick(upper.returns) + pick(upper.events);

function reasons(counts) {
  const seen = Object.entries(counts).filter(([, n]) => n > 0);
  return seen.map(([reason, n]) => `${reason} ${count(n)}`).join(", ");
}

/** How fast the counter that `pick` reads has grown since the last poll; null at the first. */
function rate(status, pick) {
  return previous && (pick(status) - pick(previous)) / (status.uptime_seconds - previous.uptime_seconds);
}

function node(role, title, ...lines) {
  return el("div", "node", el("span", "muted", role), el("strong", "", named(title)), ...lines);
}

function link(tone, above, below) {
  return el("div", `link ${tone}`, el("span", "", above), el("span", "muted", below));
}

function drawUpper(status, upper, index) {
  const tone = STATE_TONE[upper.state];
  const state = el("span", tone, `${upper.state} for ${duration(upper.state_seconds)}`);
  const delivered = rate(status, (s) => both(s.uppers[index], (flow) => flow.delivered));
  const jobs = rate(status, (s) => total(s.uppers[index].jobs));
  const queued = both(upper, (flow) => flow.queued);
  return [
    node("Upper master", upper.name, state, named(upper.detail, "muted")),
    link(tone, `\u2190 ${perSecond(delivered)}, ${count(queued)} queued`, `jobs ${perSecond(jobs)} \u2192`),
  ];
}

function drawTiers(status) {
  const { lower, spool } = status;
  const relay = node("This relay", status.id);
  relay.classList.add("self");
  if (spool) relay.append(el("span", "muted", `spool ${bytes(spool.bytes)} of ${bytes(spool.max_bytes)}`));
  if (spool?.degraded) relay.append(el("span", "bad", "the spool cannot be written"));
  if (status.reloads.has_failed) relay.append(el("span", "bad", "the last reload failed"));
  if (status.reloads.needs_restart.length) relay.append(el("span", "warn", "a setting needs a restart"));
  if (lower.catching_up) relay.append(el("span", "warn", "catching up from the job cache"));
  const tone = lower.connected && !lower.stalled ? "good" : "bad";
  const state = lower.stalled ? "master stalled" : "connected";
  const bus = el("span", tone, lower.connected ? state : "not connected");
  const read = rate(status, (s) => s.lower.read);
  show(
    "tiers",
    el("div", "uppers", ...status.uppers.flatMap((upper, index) => drawUpper(status, upper, index))),
    relay,
    link(tone, `\u2190 ${perSecond(read)}`, `${count(lower.jobs_held)} jobs held \u2192`),
    node("Lower master", "Event bus", bus, el("span", "muted", `${count(lower.gaps)} gaps`)),
    link(tone, "", ""),
    node("Below", lower.relays.length ? "Minions and relays" : "Minions", ...lower.relays.map((id) => named(id))),
  );
}

function sparkline(values) {
  const [svg, line] = ["svg", "polyline"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  const top = Math.max(...values, 1);
  svg.setAttribute("viewBox", `0 0 ${Math.max(values.length - 1, 1)} 1`);
  svg.setAttribute("preserveAspectRatio", "none");
  line.setAttribute("points", values.map((value, x) => `${x},${1 - value / top}`).join(" "));
  svg.append(line);
  return svg;
}

function drawTiles(status) {
  const overUppers = (s, pick) => sum(s.uppers.map(pick));
  const returns = rate(status, (s) => overUppers(s, (upper) => upper.returns.delivered));
  const queued = overUppers(status, (upper) => both(upper, (flow) => flow.queued));
  // What failed over is in the queue of another upper master.
  const dropped = overUppers(status, (upper) => both(upper, (flow) => total({ ...flow.dropped, failed_over: 0 })));
  const skipped = total(status.lower.skipped);
  if (previous) trend = [...trend, { returns, queued }].slice(-TREND_SAMPLES);
  show(
    "tiles",
    tile("Returns delivered", perSecond(returns), sparkline(trend.map((sample) => sample.returns))),
    tile("Backlog", count(queued), sparkline(trend.map((sample) => sample.queued))),
    tile("Dropped or skipped", flagged(dropped + skipped, "bad"), note(reasons({ dropped, ...status.lower.skipped }))),
    tile("Violations", flagged(total(status.violations), "warn"), note(reasons(status.violations))),
  );
}

function silentMinions(job) {
  const more = job.silent - job.silent_minions.length;
  const ids = job.silent_minions.map((id) => named(id, "minion"));
  return el("span", "", ...ids, more > 0 ? `and ${count(more)} more` : "");
}

function drawTables(status) {
  const flow = (heading, field, tone = "") => [heading, (u) => flagged(both(u, (f) => f[field]), tone), "number"];
  const dropped = (u) => ["returns", "events"].filter((kind) => total(u[kind].dropped) > 0);
  const age = ["Age", (row) => duration(row.age_seconds), "number"];
  drawTable("queues", status.uppers, [
    ["Upper master", (u) => named(u.name)],
    flow("Received", "received"),
    flow("Delivered", "delivered"),
    flow("Queued", "queued"),
    ["Size", (u) => `${bytes(u.queue_bytes)} of ${bytes(u.queue_max_bytes)}`, "number"],
    ["Oldest", (u) => duration(u.oldest_seconds), "number"],
    flow("Resent", "resent", "warn"),
    flow("Rebuilt", "rebuilt"),
    ["Dropped", (u) => dropped(u).map((kind) => `${kind}: ${reasons(u[kind].dropped)}`).join("; ") || "none"],
  ]);
  drawTable("jobs", status.recent_jobs, [
    ["Job", (job) => job.jid],
    ["Function", (job) => named(job.fun)],
    ["From", (job) => named(job.origin ?? "below")],
    age,
    ["Expected", (job) => count(job.expected), "number"],
    ["Answered", (job) => count(job.answered), "number"],
    ["Failed", (job) => flagged(job.failed, "bad"), "number"],
    ["Silent", (job) => flagged(job.silent, "warn"), "number"],
    ["Who is silent", silentMinions],
  ]);
  drawTable("violations", status.recent_violations, [
    ["Job", (v) => named(v.jid)],
    ["Minion", (v) => named(v.minion, "minion")],
    ["Field", (v) => v.field],
    ["Cause", (v) => v.cause],
    age,
  ]);
}

function draw(status) {
  const restarted = previous && status.uptime_seconds <= previous.uptime_seconds;
  const names = (s) => s?.uppers.map((upper) => upper.name).join(" ");
  if (restarted || names(previous) !== names(status)) previous = null;
  const connected = status.uppers.filter((upper) => upper.state === "connected" && !upper.holds_returns).length;
  if (!status.lower.connected || status.lower.stalled || connected === 0) setVerdict("bad", "Not ready", false);
  else if (connected < status.uppers.length) setVerdict("warn", "Ready, with a link down", false);
  else setVerdict("good", "Ready", false);
  document.title = `${status.id} \u00b7 syndic-relay`;
  show("about", `version ${status.version}, up ${duration(status.uptime_seconds)}`);
  drawTiers(status);
  drawTiles(status);
  // Redrawing would take away a jid that is being copied.
  if (document.getSelection().isCollapsed) drawTables(status);
  previous = status;
}

poll(POLL_MS, draw, () => {
  previous = null;
  setVerdict("bad", "The relay does not answer", true);
});
