const POLL_MS = 3000;
const STATE_TONE = { up: "good", degraded: "warn", unheard: "warn", down: "bad" };
/** More sound sites than this under one parent are folded into one row. */
const MOST_UNFOLDED = 6;

const unfolded = new Set();
const filter = document.getElementById("filter");
let sites = [];

const keyOf = (path) => path.join("/");
const isSound = (site) => site.state === "up" && !site.problems.length;
const orDash = (value, format) => (value === null ? "\u2013" : format(value));
const plural = (n, word) => `${count(n)} ${word}${n === 1 ? "" : "s"}`;

/** The sites come in the order of the tree, so each follows its parent. */
function treeOf(rows) {
  const root = { path: [], below: [] };
  const nodes = new Map([["", root]]);
  for (const site of rows) {
    const node = { ...site, below: [] };
    nodes.set(keyOf(site.path), node);
    nodes.get(keyOf(site.path.slice(0, -1))).below.push(node);
  }
  return root;
}

const within = (node) => [node, ...node.below.flatMap(within)];

function rowsUnder(parent, wanted) {
  const row = (node) => [node, ...rowsUnder(node, wanted)];
  if (wanted) return parent.below.filter((node) => within(node).some(wanted)).flatMap(row);
  const sound = parent.below.filter((node) => within(node).every(isSound));
  const hidden = sound.flatMap(within);
  if (hidden.length <= MOST_UNFOLDED) return parent.below.flatMap(row);
  const add = (field) => (hidden.some((site) => site[field] !== null) ? sum(hidden.map((site) => site[field])) : null);
  const fold = { path: [...parent.path, ""], folds: hidden.length, minions: add("minions"), backlog: add("backlog"), losses: add("losses") };
  const others = parent.below.filter((node) => !sound.includes(node));
  return [...others.flatMap(row), fold, ...(unfolded.has(keyOf(fold.path)) ? sound.flatMap(row) : [])];
}

function foldButton({ path, folds }) {
  const key = keyOf(path);
  const button = el("button", "", `${unfolded.has(key) ? "Hide" : "Show"} ${plural(folds, "sound site")}`);
  button.onclick = () => {
    if (!unfolded.delete(key)) unfolded.add(key);
    drawSites();
  };
  return button;
}

function nameCell(row) {
  const stems = row.path.slice(1).map(() => el("span", "stem"));
  if (row.folds) return el("div", "site", ...stems, foldButton(row));
  const relay = row.path.at(-1);
  return el("div", "site", ...stems, el("span", "", el("strong", "", named(row.site)), relay === row.site ? "" : named(` ${relay}`, "muted")));
}

function drawSites() {
  const words = filter.value.trim().toLowerCase();
  const has = (site) => [site.site, keyOf(site.path), site.state, site.version, ...site.problems].join(" ").toLowerCase().includes(words);
  const ofSite = (cell) => (row) => (row.folds ? "" : cell(row));
  const tone = (site) => (site.state === "up" && site.problems.length ? "warn" : STATE_TONE[site.state]);
  drawTable("sites", rowsUnder(treeOf(sites), words && has), [
    ["Site", nameCell],
    ["State", ofSite((site) => el("span", `pill ${tone(site)}`, site.state))],
    ["Heard", ofSite((site) => orDash(site.heartbeat_age_seconds, (age) => `${duration(age)} ago`)), "number"],
    ["Version", ofSite((site) => orDash(site.version, named))],
    ["Minions", (row) => orDash(row.minions, count), "number"],
    ["Backlog", (row) => orDash(row.backlog, count), "number"],
    ["Losses", (row) => orDash(row.losses, (n) => flagged(n, "bad")), "number"],
    ["Problems", ofSite((site) => el("span", "", ...site.problems.map((problem) => el("div", "", named(problem)))))],
  ]);
}

function draw(fleet) {
  // A site has a row for each of its relays, and counts once.
  const distinct = fleet.sites.filter((site) => site.partners.every((other) => keyOf(other) > keyOf(site.path)));
  const inState = (state) => distinct.filter((site) => site.state === state);
  const [down, unheard] = [inState("down"), inState("unheard")];
  const unsound = new Set(fleet.sites.filter((site) => !isSound(site)).flatMap((site) => [site.path, ...site.partners].map(keyOf)));
  const troubled = [...inState("up"), ...inState("degraded")].filter((site) => unsound.has(keyOf(site.path)));
  const added = (some, field) => sum(some.map((site) => site[field]));
  const minionsOf = (some) => (some.some((site) => site.minions !== null) ? plural(added(some, "minions"), "minion") : "");
  if (!fleet.connected) setVerdict("bad", "The master's bus cannot be read", false);
  else if (down.length) setVerdict("bad", `${plural(down.length, "site")} down`, false);
  else if (!fleet.sites.length) setVerdict("warn", "No sites", false);
  else if (troubled.length + unheard.length) setVerdict("warn", `${plural(troubled.length + unheard.length, "site")} to look at`, false);
  else setVerdict("good", "All sites up", false);
  document.title = "Fleet \u00b7 syndic-relay";
  show("about", `fleet of ${plural(distinct.length, "site")}`);
  show(
    "tiles",
    tile("Up", count(inState("up").length), note(minionsOf(inState("up")))),
    tile("Down", flagged(down.length, "bad"), note(minionsOf(down))),
    tile("With problems", flagged(troubled.length, "warn"), note("")),
    tile("Unheard", flagged(unheard.length, "warn"), note("")),
    tile("Backlog", count(added(fleet.sites.filter((site) => site.is_heard), "backlog")), note("returns and events")),
  );
  sites = fleet.sites;
  // Redrawing would take away a name that is being copied, or the keyboard's place.
  if (document.getSelection().type !== "Range" && !document.querySelector("button:focus-visible")) drawSites();
}

filter.oninput = drawSites;
poll(POLL_MS, draw, () => setVerdict("bad", "syndic-relay fleet does not answer", true));
