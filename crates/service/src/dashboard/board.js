// The figures, the charts of the rules, and who is over them.

import { button, byId, make, moment, muted, nameOf, redraw, short, sum } from "./page.js";

/** @import { Offender, Rule, Status, Tally } from "./types.js" */

const MOST_OFFENDERS = 8;
const percent = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 1 }).format;

/**
 * A tally for each stretch of time, oldest first, or nothing where there was no traffic.
 * @param {Status} status
 */
function timeline({ history, now, bin_length, bins }) {
  const first = Math.floor(now / bin_length) - bins + 1;
  return Array.from({ length: bins }, (_, at) => history.find((bin) => bin.at === (first + at) * bin_length)?.tally);
}

/**
 * The clients that were over a rule lately, the most often first.
 * @param {Status} status
 * @returns {Offender[]}
 */
export function offenders(status) {
  const all = timeline(status).flatMap((tally) => tally?.offenders ?? []);
  // Without a secret, each isolate has its own hash for one client, and only the label is the same.
  const sameClient = (/** @type {Offender} */ { rule, key, hash, label }) =>
    `${rule} ${(status.overrides_lack && label) || (hash ?? key)}`;
  return [...Map.groupBy(all, sameClient).values()]
    .map((group) => ({ ...group[group.length - 1], refused: sum(group.map(({ refused }) => refused)) }))
    .sort((a, b) => b.refused - a.refused);
}

/**
 * @param {Rule} rule
 * @param {(Tally | undefined)[]} tallies
 * @param {Status} status
 */
function ruleCard(rule, tallies, status) {
  const counts = tallies.map((tally) => tally?.rules.find((counts) => counts.rule === rule.name));
  const allowed = counts.map((bin) => bin?.allowed ?? 0);
  const over = counts.map((bin) => (bin ? bin.denied + bin.shadow_denied + bin.degraded : 0));
  const peak = Math.max(...allowed.map((count, at) => count + over[at]));
  const scale = 100 / (peak || 1);
  const secs = status.bin_length / 1000;
  const bars = (/** @type {number[]} */ heights, /** @type {number[]} */ bases) =>
    heights
      .map((height, at) => `M${at} ${100 - scale * (bases[at] ?? 0)}v${-scale * height}h0.8v${scale * height}z`)
      .join("");
  const words = `${short(sum(allowed))} allowed, ${short(sum(over))} ${rule.refuses ? "refused" : "it would refuse"}`;
  const span = `${(tallies.length * secs) / 60} min`;
  const chart = make(
    "svg",
    {
      viewBox: `0 0 ${tallies.length} 100`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${words} in the last ${span}`,
    },
    make("path", { class: "allowed", d: bars(allowed, []) }),
    make("path", { class: rule.refuses ? "over" : "would", d: bars(over, allowed) }),
  );
  const axis = (/** @type {string[]} */ ...labels) =>
    make("p", { class: "axis" }, ...labels.map((label) => make("span", {}, label)));
  const card = make(
    "article",
    { class: "card", "data-key": rule.name },
    make("div", { class: "heading" }, make("h3", {}, rule.name), make("p", { class: "tally" }, words)),
    make("p", {}, rule.limit),
    muted(rule.details.join(" ")),
    make(
      "figure",
      {},
      axis(peak ? `${short(peak / secs)} a second` : "no requests"),
      chart,
      axis(`${span} earlier`, new Date(status.now).toLocaleTimeString("en")),
    ),
  );
  // Rules that refuse come first, then those that would. Ranking by the counts would shuffle them at each redraw.
  return { card, rank: sum(over) ? 1 + Number(rule.refuses) : 0 };
}

/** @param {Offender} offender */
function offenderRow({ refused, ...row }) {
  return make(
    "tr",
    { "data-key": `${row.rule} ${row.label ?? row.hash ?? row.key}` },
    make("td", {}, row.hash ? nameOf(row) : "No readable key", muted(row.rule)),
    make("td", { class: "number" }, short(refused)),
    make("td", { class: "number" }, row.hash && button("Open", "open", row)),
  );
}

/** @param {Status} status */
function drawOffenders(status) {
  const refuses = (/** @type {Offender} */ { rule }) => status.rules.find(({ name }) => name === rule)?.refuses ?? true;
  const groups = Map.groupBy(offenders(status), refuses);
  for (const [id, rows] of Object.entries({ offenders: groups.get(true), "would-refuse": groups.get(false) })) {
    redraw(byId(id), (rows ?? []).slice(0, MOST_OFFENDERS).map(offenderRow));
  }
  byId("no-offenders").hidden = groups.has(true);
}

/** @param {Status} status */
function sourceOf({ source, revision, stored_at, guard }) {
  const stored = revision ? `, revision ${revision}${stored_at ? ` of ${moment(stored_at)}` : ""}` : "";
  return `from ${source}${stored}${guard?.revision === revision ? `, guarded until ${moment(guard.until)}` : ""}`;
}

/** @param {Status} status */
export function drawBoard(status) {
  const tallies = timeline(status);
  const secs = status.bin_length / 1000;
  const minute = tallies.slice(-60 / secs);
  const elapsed = 60 - secs + (status.now % status.bin_length) / 1000;
  const allowed = sum(minute.map((tally) => tally?.allowed ?? 0));
  const refused = sum(minute.map((tally) => tally?.refused ?? 0));
  const alone = status.has_ledger ? "isolates, as this one sees it" : "isolates; only a ledger sees them all";
  const texts = {
    scope: status.isolate ? `One isolate, ${status.isolate.slice(0, 8)}` : "The whole fleet",
    allowed: short(allowed / elapsed),
    refused: short(refused / elapsed),
    "refused-note": `a second, ${percent(refused / (allowed + refused || 1))} of requests`,
    isolates: short(status.estimated_isolates),
    "isolates-note": status.isolate ? alone : `isolates a location; ${status.reporting_isolates} reporting`,
    hints: status.hints,
    keys: short(status.keys),
    "keys-note": `${short(status.total.evictions)} evicted, ${short(status.total.ledger_errors)} ledger errors`,
    source: sourceOf(status),
  };
  for (const [id, text] of Object.entries(texts)) redraw(byId(id), [new Text(text)]);
  redraw(
    byId("warnings"),
    status.warnings.map((warning) => make("li", {}, warning)),
  );
  // The built-in rule for preflights, which is last, earns its place by having had traffic.
  const isShown = (/** @type {Rule} */ rule) =>
    rule !== status.rules.at(-1) || status.total.rules.some((counts) => counts.rule === rule.name && counts.allowed);
  const cards = status.rules.filter(isShown).map((rule) => ruleCard(rule, tallies, status));
  redraw(
    byId("rules"),
    cards.sort((a, b) => b.rank - a.rank).map(({ card }) => card),
  );
  drawOffenders(status);
}
