// Middleware for Express, Connect and node:http.

import { ALWAYS, Limiter } from "../src/js/limiter.js";
import { edit, Watch, waitTurn } from "../src/js/relay.js";
import { NodeRequest } from "./node-request.js";

/** @import { IncomingMessage, ServerResponse } from "node:http" */
/** @import { Pass } from "../src/js/relay.js" */

/** @param {ServerResponse} response */
const headersOf = (response) => ({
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
  edit({ get: () => null, set, append: set, delete: (name) => void delete headers[name] }, edits);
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
  [response.write, response.end] = [emptied(response.write), emptied(response.end)];
}

/**
 * Shows the watch what the handler sends, and adds the limit headers as they are by then.
 * @param {ServerResponse} response
 * @param {Watch} watch
 * @param {string} editsBefore
 */
function follow(response, watch, editsBefore) {
  const { write, end } = response;
  /** @type {ReturnType<Watch["scanner"]>} */
  let scanner;
  onHead(response, (status, headers) => {
    const { edits, awaitsEnd } = watch.responded(status, headers);
    edit(headers, edits ?? editsBefore);
    if (awaitsEnd) scanner = watch.scanner(headers.get("content-encoding")?.toLowerCase() ?? "identity");
    else watch.end();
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
      if (bytes instanceof Uint8Array) {
        watch.bytes += bytes.length;
        scanner?.write(bytes);
      }
      const closing = isLast && scanner?.close();
      if (closing) Promise.resolve(closing).then(() => watch.end());
      else if (isLast) watch.end();
      return result;
    };
  [response.write, response.end] = [watched(write, false), watched(end, true)];
}

/**
 * @param {Pass} pass
 * @param {ServerResponse} response
 * @param {() => void} next
 */
function forward({ delay, ticket, dropsBody, response: edits }, response, next) {
  if (dropsBody) dropBody(response);
  if (edits && !ticket) onHead(response, (_, headers) => edit(headers, edits));
  if (!ticket && !delay) return next();
  const left = new AbortController();
  response.once("close", () => response.writableEnded || left.abort());
  if (response.destroyed) left.abort();
  const watch = ticket && new Watch(ticket, left.signal, ALWAYS, false);
  if (watch) follow(response, watch, edits);
  const proceed = () => {
    if (left.signal.aborted) return;
    watch?.forwarding();
    next();
  };
  if (!delay) return proceed();
  waitTurn(delay, left.signal).then(proceed, () => {});
}

/** @type {typeof import("./node.d.ts").rateLimit} */
export function rateLimit(rules, options) {
  const limits = new Limiter(rules, /** @type {never} */ (options));
  return function rltbe(request, response, next) {
    /** @param {import("../src/js/limiter.js").Step} step */
    const act = (step) => {
      if (response.headersSent) return "ticket" in step ? step.ticket?.withdrawn() : undefined;
      if ("status" in step) {
        edit(headersOf(response), step.edits);
        response.statusCode = step.status;
        // What was read of a refused body and put back would otherwise hold up the connection.
        if (request.readableDidRead) request.resume();
        return void response.end(step.body);
      }
      if (step.request) editRequest(request, step.request);
      forward(step, response, next);
    };
    const step = limits.admit(new NodeRequest(request), undefined, ALWAYS, 0, [request]);
    if (step instanceof Promise) step.then(act);
    else act(step);
  };
}
