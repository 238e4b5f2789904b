// One limiter in JavaScript: it asks the Wasm, and has the fallback stand in after a trap. The
// ready-made Worker and every adapter of the npm package are built on this.

import { adopt, FLAGS, fromYaml, MOST_LIMITERS, settings } from "rltbe:platform";
import * as wasm from "rltbe:wasm";
import { relayAskingForUsage } from "./chat.js";
import { factsOf } from "./facts.js";
import { Fallback, told } from "./fallback.js";
import { lookUp } from "./io.js";
import { postFacts, takePass } from "./mailbox.js";
import { hasNewSettings, newMemo } from "./memo.js";
import { forward } from "./origin.js";
import { guard, relay } from "./relay.js";
import { reply } from "./steps.js";
import { fail, instance, isReady, unlessTrapped } from "./wasm.js";

/** @import { Decision, Options, Question, RulesFile } from "../../npm/index.d.ts" */
/** @import { Step } from "./steps.js" */

/** With the platform's own, these are the flags that flags.rs reads. */
export const NO_BODY = 2;
export const LAMBDA_EDGE = 4;
export const OWN_LOOKUP = 8;
/** For a host that goes on running after it has answered. @type {Background} */
export const ALWAYS = { waitUntil() {} };

/** The first limiter of each name, for `LimiterService`. @type {Map<string | undefined, Limiter>} */
export const named = new Map();

/** @param {RulesFile} rules */
function toJson(rules) {
  if (typeof rules !== "string") return JSON.stringify(rules ?? null);
  const text = rules.replace(/^\uFEFF/, "");
  return /^\s*\{/.test(text) ? text : fromYaml(text);
}

/** Spares an isolate's first request the compiling of the Wasm. @param {number} limiter */
function rehearse(limiter) {
  const headers = { "cf-connecting-ip": "192.0.2.1" };
  const request = new Request("https://rltbe.invalid/v1/items", { headers });
  try {
    wasm.rehearse(limiter, request);
  } catch (error) {
    fail(error);
  }
}

export class Limiter {
  #json;
  #options;
  #flags;
  #fallback;
  /** What the Wasm has said of it, and which instance has. */
  #memo = newMemo(0);
  #instance = 0;
  #settings;

  /**
   * Throws if the rules are not valid, or do not suit the host. It needs no I/O and no random numbers, so it works at global scope.
   * @param {RulesFile} rules
   * @param {Options<never>} [options]
   * @param {number} [flags] Those that hold for all its requests.
   */
  constructor(rules, options = {}, flags = 0) {
    this.#flags = FLAGS | flags;
    this.#json = toJson(rules);
    this.#options = options;
    this.#fallback = new Fallback(this.#json);
    this.#settings = settings(options.env);
    if (this.#isOpen()) {
      this.#fallback.own = JSON.parse(wasm.forFallback(this.#memo.limiter) ?? "null");
      if (FLAGS) this.#examine();
      else if (this.#memo.limiter === 0) rehearse(this.#memo.limiter);
    }
    const { name } = JSON.parse(this.#json);
    if (!named.has(name)) named.set(name, this);
  }

  /** A Worker has no settings until its first request, but a process has them now. */
  #examine() {
    const why = wasm.examine(this.#memo.limiter, settings(this.#options.env)(undefined));
    if (why) throw new Error(why);
  }

  #isOpen() {
    if (!isReady()) return false;
    if (this.#instance === instance) return true;
    const opened = wasm.open(this.#json, this.#flags, MOST_LIMITERS);
    if (opened instanceof Error) throw opened;
    this.#memo = opened;
    this.#instance = instance;
    told[opened.limiter] = this.#fallback.inForce;
    return true;
  }

  get #standIn() {
    if (this.#instance === instance) this.#fallback.inForce = told[this.#memo.limiter];
    return this.#fallback;
  }

  /**
   * Nothing has been sent or consumed when this returns, so the fallback can always take over.
   * @param {Request | View} request
   * @param {unknown} given The host's bindings.
   * @param {Background} ctx
   * @param {number} [flags]
   * @param {unknown[]} [about] What the program's own callbacks are given.
   * @returns {Step | Promise<Step>}
   */
  admit(request, given, ctx, flags = 0, about = undefined) {
    const env = this.#settings(given);
    const customer = /** @type {((...about: unknown[]) => unknown) | undefined} */ (this.#options.customer);
    if (customer) {
      const find = () => customer(...(about ?? [request, given]));
      Reflect.set(request, "rltbeCustomer", (/** @type {number} */ millis) => lookUp(millis, find));
    }
    adopt(request, given, this.#options);
    /** @type {Step | Promise<Step> | undefined} */
    let step;
    try {
      if (this.#isOpen()) step = this.#admit(request, env, ctx, flags | this.#flags | (customer ? OWN_LOOKUP : 0));
    } catch (error) {
      fail(error);
    }
    if (step instanceof Promise) return unlessTrapped(step).then((late) => late ?? this.#fallBack(request, env));
    return step ?? this.#fallBack(request, env);
  }

  /**
   * For most requests, this is all that passes between JavaScript and the Wasm.
   * @param {Request | View} request
   * @param {Env} env
   * @param {Background} ctx
   * @param {number} flags
   * @returns {Step | Promise<Step> | undefined}
   */
  #admit(request, env, ctx, flags) {
    const memo = this.#memo;
    const length = postFacts(factsOf(request, FLAGS !== 0, memo));
    const native = /** @type {Request} */ (request);
    const step = wasm.admit(memo.limiter, flags, length, Date.now(), hasNewSettings(memo, env), native, env, ctx);
    return step === true ? takePass(memo) : step;
  }

  /**
   * @param {Request | View} request
   * @param {Env} env
   */
  #fallBack(request, env) {
    const address = FLAGS ? Reflect.get(request, "rltbeAddress") : request.headers.get("cf-connecting-ip");
    return this.#standIn.step(request, address ?? "", env);
  }

  /**
   * @param {string} question
   * @param {string | undefined} receipt
   * @param {number} cost
   * @param {Env} env
   * @param {Background} ctx
   * @returns {Promise<string[] | undefined>} Nothing if the Wasm has failed.
   */
  async #ask(question, receipt, cost, env, ctx) {
    const asker = /** @type {Request} */ ({ method: "POST", url: "https://rltbe.invalid/", headers: new Headers() });
    let answer;
    try {
      if (this.#isOpen()) answer = wasm.check(this.#memo.limiter, FLAGS, asker, question, receipt, cost, env, ctx);
    } catch (error) {
      fail(error);
    }
    if (answer instanceof Promise) answer = await unlessTrapped(answer);
    if (answer instanceof Error) throw answer;
    return answer;
  }

  /**
   * @param {Question} question
   * @param {unknown} [given]
   * @param {Background} [ctx]
   * @returns {Promise<Decision>}
   */
  async check(question, given, ctx = ALWAYS) {
    const json = JSON.stringify(question ?? null);
    const env = this.#settings(given);
    if (json.length > 32 * 1024) throw new RangeError("A question may be at most 32 KiB.");
    const answered = await this.#ask(json, undefined, 0, env, ctx);
    const answer = answered ? JSON.parse(answered[0]) : await this.#guess(question, env);
    let receipt = answer.allowed ? answered?.[1] : undefined;
    const settle = async (/** @type {number} */ cost) => {
      if (!(typeof cost === "number" && cost >= 0 && cost <= 1e14))
        throw new RangeError("A cost is a number from 0 to 1e14.");
      const unsettled = receipt;
      receipt = undefined;
      if (unsettled) await this.#ask(json, unsettled, cost, env, ctx);
    };
    return { retry_after: null, ...answer, settle };
  }

  /**
   * The fallback's answer to a question.
   * @param {Question} question
   * @param {Env} env
   */
  async #guess(question, env) {
    const allowed = await this.#standIn.allows(question, env);
    const reset_time = new Date(Date.now() + 1000).toISOString();
    const headers = { "X-RateLimit-Strategy": "fallback" };
    return { allowed, remaining: null, reset_time, retry_after: allowed ? null : 1, violated: [], headers };
  }
}

/** @type {typeof import("../../npm/index.d.ts").limiter} */
export function limiter(rules, options) {
  const limits = new Limiter(rules, options);
  return {
    fetch(request, env, ctx, handler) {
      const run = (/** @type {Request} */ whole) => handler(/** @type {typeof request} */ (whole), env, ctx);
      return guard(limits.admit(request, env, ctx ?? ALWAYS), request, ctx ?? ALWAYS, run);
    },
    check: (question, env, ctx) => limits.check(question, env, ctx),
  };
}

/**
 * @param {Step} step
 * @param {Request} request
 * @param {Env} env
 * @param {Background} ctx
 */
function act(step, request, env, ctx) {
  if ("status" in step) return reply(step);
  /** @type {import("./relay.js").Send} */
  const send = (whole, edits, raw) => forward(env.RLTBE_ORIGIN, whole, edits, raw);
  return (step.splice ? relayAskingForUsage : relay)(step, request, ctx, send, !FLAGS);
}

/** @type {typeof import("../../npm/index.d.ts").proxy} */
export function proxy(rules, options) {
  const limits = new Limiter(rules, options);
  const read = settings(options?.env);
  return {
    fetch(request, given, ctx = ALWAYS) {
      const step = limits.admit(request, given, ctx);
      const env = read(given);
      return step instanceof Promise ? step.then((late) => act(late, request, env, ctx)) : act(step, request, env, ctx);
    },
  };
}
