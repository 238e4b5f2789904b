// The Wasm's life: it starts once, and starts again after a trap.

import { compiled } from "rltbe:platform";
import * as wasm from "rltbe:wasm";
import { noteFailure } from "./fallback.js";
import { abandon } from "./io.js";
import { logError } from "./log.js";
import { onTrap } from "./traps.js";

/** A restart refills every bucket, so after each trap in a row the Wasm stays out for longer. */
const FIRST_PAUSE = 1000;
const LONGEST_PAUSE = 60_000;

let running = false;
/** How many times it has started. What one instance gave means nothing to the next. */
export let instance = 0;
/** @type {unknown} */
export let lastFailure;
let failedAt = 0;
let pause = 0;
/** Wakes the requests that wait for the Wasm. @type {Set<(result: undefined) => void>} */
const waiting = new Set();

/** @param {unknown} error */
export function fail(error) {
  const now = Date.now();
  const isInARow = pause > 0 && now - failedAt < pause + LONGEST_PAUSE;
  pause = isInARow ? Math.min(2 * pause, LONGEST_PAUSE) : FIRST_PAUSE;
  running = false;
  failedAt = now;
  lastFailure = error;
  logError("wasm_failed", { message: String(error), retry_in_ms: pause });
  noteFailure();
  abandon();
  for (const wake of waiting) wake(undefined);
  waiting.clear();
}

onTrap((error) => running && fail(error));

/** Starts the Wasm unless it is running, and says whether it is. */
export function start() {
  if (running) return true;
  try {
    if (instance === 0) wasm.initSync({ module: compiled() });
    else wasm.__wbg_reset_state();
    instance += 1;
    running = true;
  } catch (error) {
    fail(error);
  }
  return running;
}

/** As `start`, but not before the pause that follows a failure is over. */
export const isReady = () => running || (Date.now() >= failedAt + pause && start());

/**
 * What the Wasm has promised, or nothing if it traps first.
 * @template T
 * @param {Promise<T>} promised
 * @returns {Promise<T | undefined>}
 */
export function unlessTrapped(promised) {
  return new Promise((resolve) => {
    waiting.add(resolve);
    promised.then(resolve, () => resolve(undefined)).finally(() => waiting.delete(resolve));
  });
}
