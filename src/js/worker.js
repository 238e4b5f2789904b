// The entry point of the ready-made Worker: asks the Wasm, and stands in for it after a trap.

import module from "rltbe:module";
import * as wasm from "rltbe:wasm";
import { fallBack } from "./fallback.js";
import { forward } from "./origin.js";
import { relay } from "./relay.js";

/** A restart refills every bucket, so after each trap in a row the Wasm stays out for longer. */
const FIRST_PAUSE = 1000;
const LONGEST_PAUSE = 60_000;

let running = false;
let instances = 0;
let failedAt = 0;
let pause = 0;
/** Wakes the requests that wait for the Wasm. @type {Set<(step: undefined) => void>} */
const waiting = new Set();

/** @param {unknown} error */
function fail(error) {
  const now = Date.now();
  const isInARow = pause > 0 && now - failedAt < pause + LONGEST_PAUSE;
  pause = isInARow ? Math.min(2 * pause, LONGEST_PAUSE) : FIRST_PAUSE;
  [running, failedAt] = [false, now];
  console.error(JSON.stringify({ event: "wasm_failed", message: String(error), retry_in_ms: pause }));
  for (const wake of waiting) wake(undefined);
}

function start() {
  try {
    if (instances === 0) wasm.initSync({ module });
    else wasm.__wbg_reset_state();
    instances += 1;
    running = true;
  } catch (error) {
    fail(error);
  }
  return running;
}

// A trap in a background task or after an await has no caller to catch it.
addEventListener("error", ({ error }) => {
  if (running && error instanceof WebAssembly.RuntimeError) fail(error);
});

/**
 * Nothing has been sent or consumed when this returns, so the fallback can always take over.
 * @param {Request} request
 * @param {Env} env
 * @param {ExecutionContext} ctx
 * @returns {Step | Promise<Step>}
 * @typedef {Response | import("./relay.js").Pass | undefined} Step
 */
function ask(request, env, ctx) {
  if (!running && (Date.now() < failedAt + pause || !start())) return undefined;
  try {
    const step = wasm.admit(request, request.method, request.url, env, ctx);
    if (!(step instanceof Promise)) return step;
    const { promise, resolve } = Promise.withResolvers();
    waiting.add(resolve);
    step.then(resolve, () => resolve(undefined));
    return promise.finally(() => waiting.delete(resolve));
  } catch (error) {
    fail(error);
    return undefined;
  }
}

/**
 * @param {Step} decided
 * @param {Request} request
 * @param {Env} env
 * @param {ExecutionContext} ctx
 */
function act(decided, request, env, ctx) {
  const step = decided ?? fallBack(request, env);
  if (step instanceof Response) return step;
  return relay(step, request, ctx, (whole, edits, raw) => forward(env.RLTBE_ORIGIN, whole, edits, raw), true);
}

/** @type {ExportedHandler<Env>} */
export default {
  fetch(request, env, ctx) {
    const step = ask(request, env, ctx);
    return step instanceof Promise ? step.then((late) => act(late, request, env, ctx)) : act(step, request, env, ctx);
  },
};

/** The Rust object, made again whenever the Wasm is. */
export class Ledger {
  #make;
  /** @type {{ instance: number, object: wasm.Ledger } | undefined} */
  #made;

  /**
   * @param {DurableObjectState} state
   * @param {Env} env
   */
  constructor(state, env) {
    this.#make = () => new wasm.Ledger(state, env);
  }

  get #object() {
    if (!running && !start()) throw new Error("the Wasm cannot start");
    if (this.#made?.instance !== instances) this.#made = { instance: instances, object: this.#make() };
    return this.#made.object;
  }

  /** @param {Request} request */
  fetch(request) {
    return this.#object.fetch(request);
  }

  async alarm() {
    await this.#object.alarm();
  }
}
