// What a program asks a limiter when it has no request to show. questions.rs is the other side.

import { runtime } from "rltbe:platform";
import { checkOptions, keyText } from "./options.js";

/** @import { CallOptions, Cost, Decision, Key } from "../../npm/index.d.ts" */
/** @import { Limiter } from "./limiter.js" */

const CHECK = 0;
const PEEK = 1;
const RESET = 2;
const SETTLE = 3;
const FLUSH = 4;
const LARGEST_QUESTION = 32 * 1024;
const CALL_OPTIONS = ["cost", "customer", "env", "ctx"];

/** @param {unknown} value */
function keyPart(value) {
  const text = keyText(value);
  if (!text) throw new TypeError("The key is missing or empty, so this call would share a bucket with others.");
  return text;
}

/** JSON would turn NaN into null, which reads as no cost given. @param {unknown} cost */
const keepingNaN = (cost) => (typeof cost === "number" && !Number.isFinite(cost) ? `${cost}` : cost);

/**
 * @param {string | readonly string[]} rule
 * @param {Key} key
 * @param {CallOptions<string, unknown>} options
 */
function byName(rule, key, options) {
  checkOptions(options, CALL_OPTIONS);
  const { cost, customer } = options;
  return {
    rule: rule ?? [],
    key: Array.isArray(key) ? key.map(keyPart) : keyPart(key),
    cost: keepingNaN(cost),
    customer,
  };
}

/** @param {unknown} question */
function toJson(question) {
  const json = JSON.stringify(question);
  if (json.length > LARGEST_QUESTION) throw new RangeError("A question may be at most 32 KiB.");
  return json;
}

/**
 * @template T
 * @param {T | Error} answer
 */
function orThrow(answer) {
  if (answer instanceof Error) throw answer;
  return answer;
}

/**
 * @param {Limiter} limiter
 * @param {number} verb
 * @param {() => object} makeQuestion What it throws becomes a rejection.
 * @param {{ env?: unknown, ctx?: Background }} call
 * @returns {Promise<Decision>}
 */
async function decide(limiter, verb, makeQuestion, call) {
  const question = makeQuestion();
  const json = toJson(question);
  const env = limiter.settings(call.env);
  const ctx = call.ctx ?? runtime.ctx;
  const pending = limiter.ask(verb, json, env, ctx);
  const answer = orThrow(pending instanceof Promise ? await pending : pending);
  const decision = /** @type {Decision} */ (
    answer?.[0] ?? (await limiter.fallback.decide(question, verb === CHECK, env))
  );
  let receipt = answer?.[1];
  decision.settle = async (/** @type {Cost} */ cost) => {
    const unsettled = receipt;
    if (!unsettled) return;
    receipt = undefined;
    const settled = await limiter.ask(SETTLE, json, env, ctx, unsettled, JSON.stringify(cost ?? null));
    if (settled instanceof Error) receipt = unsettled;
    orThrow(settled);
  };
  return decision;
}

/**
 * The calls of a limiter that need no request.
 * @param {Limiter} limiter
 * @returns {Omit<import("../../npm/index.d.ts").Limiter<unknown>, "fetch">}
 */
export function questionsTo(limiter) {
  /** @type {(verb: number, question: object, call: { env?: unknown, ctx?: Background }) => Promise<void>} */
  const tell = async (verb, question, { env, ctx = runtime.ctx }) => {
    orThrow(await limiter.ask(verb, toJson(question), limiter.settings(env), ctx));
  };
  return {
    check: (question, env, ctx) =>
      decide(limiter, CHECK, () => ({ ...question, cost: keepingNaN(question?.cost) }), { env, ctx }),
    limit: (rule, key, options = {}) => decide(limiter, CHECK, () => byName(rule, key, options), options),
    peek: (rule, key, options = {}) => decide(limiter, PEEK, () => byName(rule, key, options), options),
    reset: async (rule, key, options = {}) => tell(RESET, byName(rule, key, options), options),
    flush: (options = {}) => tell(FLUSH, {}, options),
  };
}
