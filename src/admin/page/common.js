"use strict";
// Names come from minions. They reach the document only as text nodes, through `append`.

function el(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

const show = (id, ...children) => document.getElementById(id).replaceChildren(...children);
const named = (text, className = "") => el("bdi", className, text);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const total = (counts) => sum(Object.values(counts));
const count = (n) => n.toLocaleString("en-US");
const flagged = (n, tone) => el("span", n > 0 ? tone : "", count(n));

function scaled(value, units) {
  const [size, unit] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${size === 1 ? Math.floor(value) : Number((value / size).toFixed(1))}\u00a0${unit}`;
}

const bytes = (n) => scaled(n, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]);
const duration = (s) => scaled(s, [[1, "s"], [60, "min"], [3600, "h"], [86400, "d"]]);

/** A column is `[heading, cell]`, or `[heading, cell, "number"]` to align it right. */
function drawTable(id, rows, columns) {
  if (!rows.length) return show(id, el("p", "muted", "None."));
  const head = el("tr", "", ...columns.map(([heading, , style = ""]) => el("th", style, heading)));
  const line = (row) => el("tr", "", ...columns.map(([, cell, style = ""]) => el("td", style, cell(row))));
  show(id, el("table", "", el("thead", "", head), el("tbody", "", ...rows.map(line))));
}

function setVerdict(tone, text, stale) {
  show("verdict", text);
  document.getElementById("verdict").className = `pill ${tone}`;
  document.querySelector("main").classList.toggle("stale", stale);
}

const tile = (label, value, foot) => el("div", "tile", el("span", "muted", label), el("strong", "", value), foot);
const note = (text) => el("small", "", text);

/** Gives `draw` the status again and again, and calls `onSilence` when it cannot be had. */
async function poll(pauseMs, draw, onSilence) {
  const status = await fetch("status", { signal: AbortSignal.timeout(30000) })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
  setTimeout(poll, pauseMs, pauseMs, draw, onSilence);
  if (status) draw(status);
  else onSilence();
}
