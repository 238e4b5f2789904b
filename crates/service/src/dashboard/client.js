// One client: who it is, what is known of its budgets, and what can be done about it.

import { offenders } from "./board.js";
import { overrideInWords } from "./lists.js";
import { ask, button, byId, duration, make, messageOf, moment, muted, nameOf, short, whole } from "./page.js";

/** @import { Budget, Client, Findings, Status } from "./types.js" */

const CAVEATS = {
  ledger: "",
  samples: "That is from samples, and can be off by a tenth of the burst.",
  isolate: "That is on the isolate that answered. Others may have less.",
  unknown: "Its level is not known: each isolate keeps its own, and the one that answered has not seen this client.",
  unreadable: "Its level could not be read, because the ledger did not answer.",
};

const isKnown = (/** @type {Budget} */ { source }) => source !== "unknown" && source !== "unreadable";
const isInUse = (/** @type {Budget} */ budget) => isKnown(budget) && budget.remaining < Math.floor(budget.limit);

/** @param {Budget} budget */
function outlook({ reason, retry_after, reset_time, cost, quota, remaining, limit }) {
  if (reason === "cost_above_burst") return `never enough for a cost of ${whole(cost)}`;
  if (quota) return `starts again on ${moment(reset_time)}`;
  if (retry_after) return `over the limit for ${duration(retry_after)}`;
  return remaining < Math.floor(limit) ? `full on ${moment(reset_time)}` : "full";
}

/** @param {Budget} budget */
function budgetRow(budget) {
  const { tier, is_own, limit, remaining, source, reason } = budget;
  const under = is_own ? "Its own limit: " : tier ? `Tier ${tier}: ` : "";
  const left = isKnown(budget) ? `${whole(remaining)} of ${whole(limit)} left` : `A limit of ${whole(limit)}`;
  const hasOutlook = isKnown(budget) || reason === "cost_above_burst";
  return make(
    "div",
    {},
    make("p", {}, `${under}${left}${hasOutlook ? `, ${outlook(budget)}` : ""}.`),
    isKnown(budget) && make("meter", { max: limit, value: remaining, "aria-label": `Budget under ${budget.rule}` }),
    CAVEATS[source] && muted(CAVEATS[source]),
  );
}

/**
 * @param {Client} client
 * @param {Status} status
 */
function actions({ rule, hash, label, override }, status) {
  const { refuses, raised_by } = status.rules.find(({ name }) => name === rule) ?? {};
  const client = { rule, hash, label };
  return make(
    "p",
    { class: "buttons" },
    raised_by && button("Raise…", "raise", { ...client, field: raised_by }),
    refuses && button("Block…", "block", client),
    button("Reset…", "reset", client),
    override && button("Remove override", "send", { route: `DELETE overrides/${override.id}` }),
  );
}

/**
 * What is known of a client under one rule, and whether any of it shows that there is such a client.
 * @param {Client} client
 * @param {Budget[]} all
 * @param {Status} status
 */
function section(client, all, status) {
  const { rule, hash, label, override } = client;
  const budgets = all.filter((budget) => budget.rule === rule && budget.hash === hash);
  const isSame = (/** @type {{ hash: ?string, label?: string }} */ it) =>
    it.hash === hash || (status.overrides_lack && label && it.label === label);
  const over = offenders(status).find((offender) => offender.rule === rule && isSame(offender));
  // Without a whole request, the tier that is in use is the only sign of which one applies.
  const inUse = budgets.filter(isInUse);
  const isFound = client.is_certain || inUse.length > 0 || Boolean(over || override);
  const shown = inUse.length ? inUse : budgets.slice(0, 1);
  const isUnreadable = shown.some(({ source }) => source === "unreadable");
  const nothing = `Nothing is recorded under this as the ${client.counted_as}.`;
  const node = make(
    "li",
    {},
    make("p", {}, make("b", {}, rule), ": ", isFound && nameOf(client), isFound && `, by ${client.counted_as}`),
    ...(isFound || isUnreadable ? shown.map(budgetRow) : [muted(nothing)]),
    isFound && !shown.length && !override && muted("Its level is not known from a hash. Search for its key."),
    over && make("p", { class: "bad" }, `Over the limit at least ${short(over.refused)} times in the last 15 minutes.`),
    override && make("p", { class: "notice" }, overrideInWords(override)),
    !status.overrides_lack && actions(client, status),
  );
  return { node, isFound };
}

/**
 * @param {Findings} findings
 * @param {Status} status
 * @param {boolean} isRequest
 */
function panel({ clients, budgets, needs, refusal }, status, isRequest) {
  const sections = [...Map.groupBy(clients, ({ rule }) => rule).values()].flatMap((guesses) => {
    const each = guesses.map((client) => section(client, budgets, status));
    const found = each.filter(({ isFound }) => isFound);
    const isStandIn = needs.some(({ rule }) => rule === guesses[0].rule);
    return found.length || isStandIn ? found : each.slice(0, 1);
  });
  const passes = budgets.every(isKnown)
    ? "This request would pass."
    : "Nothing that is known here would refuse this request.";
  const verdict = refusal
    ? `This request would get ${refusal}`
    : clients.length
      ? passes
      : "No rule applies to this request.";
  const wanted = [...Map.groupBy(needs, ({ give }) => give)].map(([give, rules]) =>
    muted(`For ${rules.map(({ rule }) => rule).join(", ")}, give the ${give}.`),
  );
  return [
    isRequest && make("p", { class: "notice" }, verdict),
    make(
      "ul",
      { class: "list" },
      ...sections.sort((a, b) => Number(b.isFound) - Number(a.isFound)).map(({ node }) => node),
    ),
    ...wanted,
    status.overrides_lack && muted(`To raise, block or reset a client, the limiter needs ${status.overrides_lack}.`),
    muted(`Read at ${new Date().toLocaleTimeString("en")}.`),
  ];
}

/** The question whose answer is shown. @type {object | undefined} */
let shown;

export function closeClient() {
  shown = undefined;
  byId("client").replaceChildren();
}

/**
 * @param {Status} status
 * @param {object} [question] By default, the last one again.
 */
export async function openClient(status, question = shown) {
  if (!question) return;
  if (question !== shown) byId("client").replaceChildren(muted("Looking…"));
  shown = question;
  const children = await ask("POST lookup", question).then(
    (findings) => panel(findings, status, "endpoint" in question),
    (error) => [make("p", { class: "bad" }, messageOf(error))],
  );
  if (shown === question) byId("client").replaceChildren(make("div", {}, ...children));
}
