// A decision, as the plain object that a program gets. decision.rs adds the fields that few have.

import { timeText } from "./headers.js";

/** @import { RequestDecision } from "../../npm/index.d.ts" */

/** A flood gets the same again and again. @type {{ words: string, parts: string[] }} */
let lastRefusal = { words: "", parts: [] };

/**
 * @param {boolean} allowed
 * @param {number | undefined} limit
 * @param {number | undefined} remaining
 * @param {number | undefined} used
 * @param {number} reset In seconds since 1970.
 * @param {string[]} limits The name and value of each limit header.
 * @returns {RequestDecision}
 */
export function newDecision(allowed, limit, remaining, used, reset, limits) {
  /** @type {Record<string, string>} */
  const headers = {};
  for (let at = 0; at < limits.length; at += 2) headers[limits[at]] = limits[at + 1];
  return {
    allowed,
    limit: limit ?? null,
    remaining: remaining ?? null,
    used: used ?? null,
    reset_time: timeText(reset),
    retry_after: null,
    violated: [],
    headers,
  };
}

/**
 * @param {RequestDecision} decision
 * @param {string} words The reason and then the name of each rule that refuses, with spaces between.
 * @param {number | undefined} retryAfter
 */
export function addRefusal(decision, words, retryAfter) {
  if (words !== lastRefusal.words) lastRefusal = { words, parts: words.split(" ") };
  decision.reason = lastRefusal.parts[0];
  decision.violated = lastRefusal.parts.slice(1);
  decision.retry_after = retryAfter ?? null;
}

/**
 * One decision for a request that has passed two mounts. It has the figures of the tighter.
 * @param {RequestDecision} earlier
 * @param {RequestDecision} later
 */
export function joinDecisions(earlier, later) {
  const isEarlierTighter =
    (earlier.remaining ?? Number.POSITIVE_INFINITY) < (later.remaining ?? Number.POSITIVE_INFINITY);
  const tighter = isEarlierTighter ? earlier : later;
  const degraded = [earlier.degraded, later.degraded].filter(Boolean).join(", ");
  return degraded ? { ...tighter, degraded } : tighter;
}
