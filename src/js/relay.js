// Forward: carries an allowed request to the origin and its response back. This is JavaScript so
// that no Wasm memory is tied to a request in flight, which the runtime may drop at any await.
// It can import only the files that platform.rs names.

import { Driver, encodingOf, waitTurn } from "./driver.js";
import { addLimits, edit, listOf } from "./headers.js";
import { BEGUN } from "./io.js";
import { ByteReader, carry, pump } from "./pump.js";
import { bridge } from "./socket.js";
import { reply } from "./steps.js";

/** @import { Begun } from "./io.js" */
/** @import { Permit, Step } from "./steps.js" */

/**
 * @typedef {(request: Request, edits: string | undefined, raw: boolean) => Promise<Response>} Send
 *   Sends the request with these edits. With `raw`, it leaves the response's body encoded.
 */

/** Marks a response that stands in for an origin which could not be reached. */
export const UNREACHED = Symbol.for("rltbe.unreached");
const IS_WORKERD = typeof FixedLengthStream !== "undefined";
const SMALL_BODY = 64 * 1024;
/** The types of server-sent events, and of Amazon's. */
const EVENTS = /event-?stream/i;

/**
 * `NextRequest` for one of Next's requests, and otherwise `Request`.
 * @param {object | null} object
 * @returns {typeof Request}
 */
function classOf(object) {
  if (!object) return Request;
  return Object.hasOwn(object, "nextUrl") ? Object(object.constructor) : classOf(Object.getPrototypeOf(object));
}

/**
 * A copy of a request, whose headers can be changed.
 * @param {Request} request
 * @param {BodyInit | null} [body] In place of its own.
 * @returns {Request}
 */
export function copyOf(request, body) {
  if (IS_WORKERD) return body ? new Request(request, { body }) : new Request(request);
  // Next gives a handler a proxy of a request, and no constructor takes that whole.
  const { url, method, headers, signal, redirect } = request;
  const init = { method, headers, signal, redirect, body: body ?? request.body, duplex: "half" };
  return new (classOf(request))(url, init);
}

/** A body that has been read cannot be copied, so the copy gets one that is used up too. @param {Request} request */
function copyOfRead(request) {
  const copy = copyOf(request, new Uint8Array());
  copy.arrayBuffer();
  return copy;
}

/**
 * @param {Request} request
 * @param {string | undefined} edits
 */
export function withEdits(request, edits) {
  if (!edits) return request;
  // Bun and Deno upgrade only their own request. It would still send a forged header on, so that takes a copy.
  if (!IS_WORKERD && request.headers.has("upgrade") && !listOf(edits).includes("")) {
    const headers = edit(new Headers(request.headers), edits);
    return Object.defineProperty(request, "headers", { value: headers, configurable: true });
  }
  const copy = request.bodyUsed ? copyOfRead(request) : copyOf(request);
  edit(copy.headers, edits);
  return copy;
}

/**
 * Puts a step in front of a handler in the same program.
 * @param {Step | Promise<Step>} pending
 * @param {Request} request
 * @param {Background} ctx
 * @param {(request: Request) => Response | Promise<Response>} handler
 */
export async function guard(pending, request, ctx, handler) {
  const step = await pending;
  if ("status" in step) return reply(step);
  return relay(step, request, ctx, async (whole, edits) => handler(withEdits(whole, edits)), false);
}

/**
 * Whether there is nothing to do but to add the limit headers.
 * @param {Permit} permit
 * @param {Request} request
 */
export function isPlain(permit, request) {
  return !(permit.ticket || permit.delay || permit.request || permit.dropsBody || BEGUN in request);
}

/**
 * @param {Permit} permit
 * @param {Request} request
 * @param {Background} ctx
 * @param {Send} send
 * @param {boolean} sendsRaw Whether `send` can leave a body encoded.
 * @returns {Promise<Response>}
 */
export async function relay(permit, request, ctx, send, sendsRaw) {
  const driver = permit.ticket && new Driver(permit, permit.ticket, request.signal, ctx);
  const isRaw = Boolean(sendsRaw && driver?.awaitsEnd);
  try {
    if (permit.delay) await waitTurn(permit.delay, request.signal);
    driver?.forwarding();
    let response = await send(restored(request, driver) ?? request, permit.request, isRaw);
    if (UNREACHED in response) {
      edit(response.headers, permit.unreached ?? "");
      driver?.unreached();
    } else if (permit.dropsBody) {
      response = withoutBody(response);
    }
    return driver ? follow(response, permit, driver, isRaw, request.signal) : withLimits(response, permit);
  } catch (error) {
    driver?.fail();
    throw error;
  }
}

/**
 * A copy of the request with its whole body, if some of that has been read.
 * @param {Request} request
 * @param {Driver} [driver]
 */
function restored(request, driver) {
  /** @type {Begun | undefined} */
  const begun = Reflect.get(request, BEGUN);
  if (!begun) return undefined;
  Reflect.deleteProperty(request, BEGUN);
  // A request keeps a body of bytes until it is answered, and a stream only until it is sent.
  if (begun.done && begun.bytes.length <= SMALL_BODY) return copyOf(request, begun.bytes);
  const { readable, writable } = passage(request.headers.get("content-length"));
  const writer = writable.getWriter();
  const pump = async () => {
    await writer.write(begun.bytes);
    begun.bytes = new Uint8Array();
    driver?.sent();
    for (let chunk = await (begun.reading ?? begun.reader.read()); !chunk.done; chunk = await begun.reader.read()) {
      await writer.write(chunk.value);
    }
    await writer.close();
  };
  pump().catch((error) => writer.abort(error).catch(() => {}));
  return copyOf(request, readable);
}

/** A stream that keeps a Content-Length, which only workerd needs. @param {string | null} length */
export function passage(length) {
  if (!IS_WORKERD) return new TransformStream();
  return length && /^\d{1,15}$/.test(length) ? new FixedLengthStream(Number(length)) : new IdentityTransformStream();
}

/** No script can make a response with a status such as 999, so that one goes back as it came. */
const isForeign = (/** @type {Response} */ response) =>
  response.status > 599 || (response.status < 200 && !response.webSocket);

/** @param {Response} response */
function withoutBody(response) {
  if (!response.body) return response;
  response.body.cancel().catch(() => {});
  const empty = new Response(null, { status: isForeign(response) ? 502 : response.status, headers: response.headers });
  for (const name of ["content-length", "content-encoding"]) empty.headers.delete(name);
  return empty;
}

/**
 * The response around the same body, with the limit headers.
 * @param {Response} response
 * @param {Permit} permit
 */
export function withLimits(response, permit) {
  if (!permit.limits.length || isForeign(response)) return response;
  const copy = new Response(response.body, response);
  addLimits(copy.headers, permit);
  return copy;
}

/**
 * The response for the client, of which the driver is told as much as it awaits.
 * @param {Response} response
 * @param {Permit} permit
 * @param {Driver} driver
 * @param {boolean} isRaw Whether its body has been left encoded.
 * @param {AbortSignal} signal
 */
function follow(response, permit, driver, isRaw, signal) {
  const { status, statusText, headers, body, webSocket } = response;
  driver.responded(status, headers);
  const awaitsEnd = driver.awaitsEnd && !isForeign(response);
  if (awaitsEnd && webSocket) {
    return withLimits(new Response(null, { status, headers, webSocket: bridge(webSocket, driver) }), permit);
  }
  if (isForeign(response) || !body || !(isRaw || awaitsEnd)) {
    driver.end();
    return withLimits(response, permit);
  }

  let onward = body;
  if (awaitsEnd) {
    const encoding = encodingOf(headers);
    const stream = passage(isRaw || encoding === "identity" ? headers.get("content-length") : null);
    driver.beginBody(encoding, isRaw);
    if (isRaw && driver.readsContent && suitsCarrying(headers, permit)) carry(body, stream.writable, driver, signal);
    else pump(isRaw ? new ByteReader(body) : body.getReader(), stream.writable.getWriter(), driver, signal);
    onward = stream.readable;
  }
  // A handler's own response says whether its body is encoded already, and only a copy of it keeps that.
  /** @type {ResponseInit} */
  const init = isRaw ? { status, statusText, headers, encodeBody: "manual" } : response;
  const copy = new Response(onward, init);
  addLimits(copy.headers, permit);
  return copy;
}

/**
 * Whether a response is a stream of events that the meter can lag behind. A decoder that is cut short drops what
 * it was last given, which may be the count. And after a splice, a script has each event in hand anyway.
 * @param {Headers} headers
 * @param {Permit} permit
 */
function suitsCarrying(headers, permit) {
  return EVENTS.test(headers.get("content-type") ?? "") && encodingOf(headers) === "identity" && !permit.splice;
}
