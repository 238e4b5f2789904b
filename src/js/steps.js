// What the service says to do with a request: answer it from a draft, or let it pass.

import { newHeaders } from "./headers.js";

/**
 * @typedef {Draft | Permit} Step
 * @typedef {{ status: number, edits: string, body: string, init?: Response }} Draft
 * @typedef {{ start: number, end: number, text: string }} Splice
 */

/**
 * @typedef {object} Permit As `Forward` in the crate rltbe-service has it.
 * @property {string[]} limits The name and value of each limit header, for `addLimits`, which also reads the next two.
 * @property {boolean} isAuthorized
 * @property {boolean} mayBeAnyone
 * @property {number} delay
 * @property {string} [request] Edits to the request.
 * @property {string} [unreached] Edits to a response that stands in for the origin's.
 * @property {boolean} dropsBody
 * @property {Splice} [splice]
 * @property {import("rltbe:wasm").Ticket} [ticket]
 * @property {import("../../npm/index.d.ts").RequestDecision} [decision] For the handler behind middleware.
 * @property {string} applied What that middleware has applied, for the next mount.
 * @property {import("./driver.js").Driver} [driver] It has taken the ticket.
 */

/**
 * @param {number} status
 * @param {string} edits
 * @param {string} body
 * @returns {Draft}
 */
export function draft(status, edits, body) {
  return { status, edits, body, init: undefined };
}

/**
 * A draft holds no stream, so it can answer any number of requests.
 * @param {Draft} draft
 */
export function reply(draft) {
  draft.init ??= new Response(null, { status: draft.status, headers: newHeaders(draft.edits) });
  return new Response(draft.body, draft.init);
}

/**
 * @param {string[]} limits
 * @param {boolean} isAuthorized
 * @param {boolean} mayBeAnyone
 * @returns {Permit}
 */
export function newPermit(limits, isAuthorized, mayBeAnyone) {
  // Every permit has every field, so that V8 gives them all one shape.
  return {
    limits,
    isAuthorized,
    mayBeAnyone,
    delay: 0,
    request: undefined,
    unreached: undefined,
    dropsBody: false,
    splice: undefined,
    ticket: undefined,
    decision: undefined,
    applied: "",
    driver: undefined,
  };
}

/**
 * @param {Permit} permit
 * @param {number} start
 * @param {number} end
 * @param {string} text
 */
export function addSplice(permit, start, end, text) {
  permit.splice = { start, end, text };
}
