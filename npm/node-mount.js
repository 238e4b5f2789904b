// The way of a request of node:http through a mount, and of its response. Express and Fastify share it.

import { runtime } from "rltbe:platform";
import { Driver, encodingOf, waitTurn } from "../src/js/driver.js";
import { addLimits, edit } from "../src/js/headers.js";
import { setTrail, trailOn } from "../src/js/mount.js";

/** @import { IncomingMessage, ServerResponse } from "node:http" */
/** @import { Permit } from "../src/js/steps.js" */

/** @param {ServerResponse} response */
export const headersOf = (response) => ({
  get: (/** @type {string} */ name) => response.getHeader(name)?.toString() ?? null,
  set: (/** @type {string} */ name, /** @type {string} */ value) => void response.setHeader(name, value),
  append: (/** @type {string} */ name, /** @type {string} */ value) => void response.appendHeader(name, value),
  delete: (/** @type {string} */ name) => response.removeHeader(name),
});

/**
 * @param {IncomingMessage} request
 * @param {string} edits
 */
function editRequest({ headers }, edits) {
  const set = (/** @type {string} */ name, /** @type {string} */ value) => {
    headers[name.toLowerCase()] = value;
  };
  edit({ set, delete: (/** @type {string} */ name) => void delete headers[name] }, edits);
}

/**
 * Calls `listener` when the handler has set its headers, and just before they are sent.
 * @param {ServerResponse} response
 * @param {(status: number, headers: ReturnType<typeof headersOf>) => void} listener
 */
function onHead(response, listener) {
  const { writeHead } = response;
  /** @param {any[]} args */
  response.writeHead = (status, ...args) => {
    const given = typeof args.at(-1) === "object" ? args.pop() : {};
    const listed = Array.isArray(given) ? given : Object.entries(given ?? {});
    const pairs = Array.isArray(listed[0]) ? listed.flat() : listed;
    for (let at = 0; at < pairs.length; at += 2) response.removeHeader(pairs[at]);
    for (let at = 0; at < pairs.length; at += 2) response.appendHeader(pairs[at], pairs[at + 1]);
    listener(status, headersOf(response));
    return writeHead.call(response, status, ...args);
  };
}

/** Sends the head of whatever the handler answers, and none of its body. @param {ServerResponse} response */
function dropBody(response) {
  onHead(response, (_, headers) => {
    headers.set("content-length", "0");
    for (const name of ["content-encoding", "transfer-encoding"]) headers.delete(name);
  });
  /** @type {(send: Function) => (...args: any[]) => any} */
  const emptied =
    (send) =>
    (...args) =>
      send.call(response, "", ...args.filter((arg) => typeof arg === "function"));
  response.write = emptied(response.write);
  response.end = emptied(response.end);
}

/**
 * Shows the driver what the handler sends, and adds the limit headers as they are by then.
 * @param {ServerResponse} response
 * @param {Permit} permit
 * @param {Driver} driver
 */
function follow(response, permit, driver) {
  const { write, end } = response;
  onHead(response, (status, headers) => {
    driver.responded(status, headers);
    driver.beginBody(encodingOf(headers), false);
    addLimits(headers, permit);
  });

  let isSending = false;
  /** @type {(send: Function, isLast: boolean) => (chunk?: any, ...args: any[]) => any} */
  const watched =
    (send, isLast) =>
    (chunk, ...args) => {
      // In node:http2, `end` calls `write` with the same chunk.
      if (isSending) return send.call(response, chunk, ...args);
      let result;
      try {
        isSending = true;
        // The head goes out in here, if it has not yet.
        result = send.call(response, chunk, ...args);
      } finally {
        isSending = false;
      }
      const bytes =
        typeof chunk === "string"
          ? Buffer.from(chunk, typeof args[0] === "string" ? /** @type {"utf8"} */ (args[0]) : "utf8")
          : chunk;
      if (bytes instanceof Uint8Array) driver.read(bytes);
      if (isLast) driver.finish();
      return result;
    };
  response.write = watched(write, false);
  response.end = watched(end, true);
}

/**
 * Calls `next` once the request may go on, unless its client has left by then.
 * @param {Permit} permit
 * @param {IncomingMessage} request
 * @param {ServerResponse} response
 * @param {() => void} next
 */
function forward(permit, request, response, next) {
  const { delay, ticket, dropsBody, limits } = permit;
  if (response.headersSent) return ticket?.withdrawn();
  if (permit.request) editRequest(request, permit.request);
  if (dropsBody) dropBody(response);
  if (limits.length && !ticket) onHead(response, (_, headers) => addLimits(headers, permit));
  if (!ticket && !delay) return next();
  const left = new AbortController();
  response.once("close", () => response.writableEnded || left.abort());
  if (response.destroyed) left.abort();
  const driver = ticket && new Driver(permit, ticket, left.signal, runtime.ctx);
  if (driver) follow(response, permit, driver);
  const proceed = () => {
    if (left.signal.aborted) return;
    driver?.forwarding();
    next();
  };
  if (!delay) return proceed();
  waitTurn(delay, left.signal).then(proceed, () => {});
}

/**
 * Takes a request through a mount, and calls one of the framework's three `ways`.
 * @param {import("../src/js/mount.js").Mount} mount
 * @param {View} view
 * @param {{ rltbe?: unknown }} subject The framework's own request, which gets the decision.
 * @param {IncomingMessage} request
 * @param {ServerResponse} response
 * @param {{ next(): void, answer(draft: import("../src/js/steps.js").Draft): void, fail(error: unknown): void }} ways
 */
export function admit(mount, view, subject, request, response, ways) {
  const visit = { request: view, ctx: runtime.ctx, about: [subject], earlier: trailOn(request) };
  /** @param {import("../src/js/steps.js").Step} step */
  const act = (step) => {
    if ("status" in step) {
      // What was read of a refused body and put back would otherwise hold up the connection.
      if (request.readableDidRead) request.resume();
      return response.headersSent ? undefined : ways.answer(step);
    }
    const trail = mount.trailOf(step, visit);
    setTrail(request, trail);
    subject.rltbe = trail.decision;
    forward(step, request, response, ways.next);
  };
  const step = mount.admit(visit);
  if (step instanceof Promise) step.then(act, ways.fail);
  else act(step);
}
