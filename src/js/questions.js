// What a program asks a limiter when it has no request to show. questions.rs is the other side.

import { runtime } from "rltbe:platform";
import { checkOptions, keyText } from "./options.js";

/** @import { CallOptions, Decision, Key } from "../../npm/index.d.ts" */
/** @import { Limiter } from "./limiter.js" */
/** @typedef {{ env?: unknown, ctx?: Background }} Call */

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
 * A question by name, as `ask` in questions.rs takes it.
 * @param {string | readonly string[]} rule
 * @param {Key} given
 * @param {CallOptions<string, unknown>} options
 */
function byName(rule, given, options) {
  checkOptions(options, CALL_OPTIONS);
  const { cost, customer } = options;
  if (customer instanceof Promise) throw new TypeError("The customer is a promise. Await it first.");
  const key = Array.isArray(given) ? given.map(keyPart) : keyPart(given);
  const isPlain = typeof rule === "string" && typeof key === "string" && cost === undefined && !customer;
  return isPlain ? `${rule}\n${key}` : JSON.stringify({ rule: rule ?? [], key, cost: keepingNaN(cost), customer });
}

/** The same question as an object, for the fallback. @param {string} question */
function parse(question) {
  const [rule, ...key] = question.split("\n");
  return key.length ? { rule, key } : JSON.parse(question);
}

/**
 * @template T
 * @param {T | Error} answer
 */
function orThrow(answer) {
  if (answer instanceof Error) throw answer;
  return answer;
}

/** Throws if it is too long. @param {string} question */
function withinLimit(question) {
  if (question.length > LARGEST_QUESTION) throw new RangeError("A question may be at most 32 KiB.");
  return question;
}

/**
 * For `RESET` and `FLUSH`, which give no decision.
 * @param {Limiter} limiter
 * @param {number} verb
 * @param {string} question
 * @param {Call} call
 */
async function tell(limiter, verb, question, { env, ctx = runtime.ctx }) {
  orThrow(await limiter.ask(verb, withinLimit(question), limiter.settings(env), ctx));
}

/**
 * For `CHECK` and `PEEK`.
 * @param {Limiter} limiter
 * @param {number} verb
 * @param {() => string} write Gives the question. What it throws becomes a rejection.
 * @param {Call} call
 * @returns {Promise<any>}
 */
async function decide(limiter, verb, write, call) {
  const question = withinLimit(write());
  const env = limiter.settings(call.env);
  const ctx = call.ctx ?? runtime.ctx;
  const pending = limiter.ask(verb, question, env, ctx);
  const answer = orThrow(pending instanceof Promise ? await pending : pending);
  if (!answer) return { ...(await limiter.fallback.decide(parse(question), verb === CHECK, env)), async settle() {} };

  const decision = /** @type {Decision} */ (Array.isArray(answer) ? answer[0] : answer);
  const receipt = Array.isArray(answer) ? answer[1] : undefined;
  let isOpen = verb === CHECK && decision.allowed;
  decision.settle = async (cost) => {
    if (!isOpen) return;
    isOpen = false;
    const settled = await limiter.ask(SETTLE, question, env, ctx, receipt, JSON.stringify(cost ?? null));
    isOpen = settled instanceof Error;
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
  return {
    check: (question, env, ctx) =>
      decide(limiter, CHECK, () => JSON.stringify({ ...question, cost: keepingNaN(question?.cost) }), { env, ctx }),
    limit: (rule, key, options = {}) => decide(limiter, CHECK, () => byName(rule, key, options), options),
    peek: (rule, key, options = {}) => decide(limiter, PEEK, () => byName(rule, key, options), options),
    reset: async (rule, key, options = {}) => tell(limiter, RESET, byName(rule, key, options), options),
    flush: (options = {}) => tell(limiter, FLUSH, "{}", options),
  };
}
