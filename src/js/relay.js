// Forward: carries an allowed request to the origin and its response back. This is JavaScript so
// that no Wasm memory is tied to a request in flight, which the runtime may drop at any await.
// wasm-bindgen copies this file on its own, so it can import nothing.

/**
 * @typedef {object} Pass What the service said to do with an allowed request, as `Forward` has it.
 * @property {number} delay
 * @property {string} [request] A list of edits, as are the next two.
 * @property {string} response
 * @property {string} [unreached]
 * @property {boolean} [dropsBody]
 * @property {Splice} [splice]
 * @property {Ticket} [ticket]
 */

/**
 * @typedef {{ start: number, end: number, text: string }} Splice
 * @typedef {{ status: number, edits: string, body: string, init?: Response }} Draft What it said to answer.
 * @typedef {object} Begun A body that io.js has begun to read.
 * @property {Uint8Array} bytes
 * @property {boolean} done
 * @property {ReadableStreamDefaultReader} reader
 * @property {Promise<ReadableStreamReadResult>} [reading]
 */

/**
 * @typedef {import("rltbe:wasm").Ticket} Ticket
 * @typedef {(request: Request, edits: string | undefined, raw: boolean) => Promise<Response>} Send
 *   Sends the request with these edits. With `raw`, it leaves the response's body encoded.
 */

export const BEGUN = Symbol.for("rltbe.body");
/** Marks a response that stands in for an origin which could not be reached. */
export const UNREACHED = Symbol.for("rltbe.unreached");
const SMALL_BODY = 64 * 1024;
const [SMALL_READ, LARGE_READ, LARGE_READERS] = [4096, 128 * 1024, 8];
/** How JSON and server-sent events start. */
const STARTS_AS_TEXT = /^[\s{[:deir][\s -~]*$/;
/** The bytes that all WebSockets together were last seen to hold unsent. */
let unsent = 0;
/** @type {Record<string, string>} */
const DECODERS = { gzip: "gzip", "x-gzip": "gzip", deflate: "deflate", br: "brotli" };

/**
 * Whether a shared cache may give a response to another client without asking.
 * @param {string | null} control
 * @param {boolean} isAuthorized Whether the request has Authorization.
 */
function isShared(control, isAuthorized) {
  if (!control || /(^|,)\s*(private|no-store|no-cache)\s*(,|$)/i.test(control)) return false;
  if (isAuthorized && !/\b(public|s-maxage|must-revalidate)\b/i.test(control)) return false;
  const lifetime = control.match(/s-maxage=(\d+)/i) ?? control.match(/max-age=(\d+)/i);
  return lifetime ? Number(lifetime[1]) > 0 : /\bpublic\b/i.test(control);
}

/**
 * @template {Pick<Headers, "get" | "set" | "append" | "delete">} Edited
 * @param {Edited} headers
 * @param {string} edits As `Edits` in the crate rltbe-service writes them: kind, name and value, a line each.
 */
export function edit(headers, edits) {
  let age;
  // Every response comes through here, and `split` would make twice as many strings.
  for (let start = 0, end = 0; start < edits.length; start = end + 1) {
    const nameAt = edits.indexOf("\n", start) + 1;
    const valueAt = edits.indexOf("\n", nameAt) + 1;
    const is = (/** @type {string} */ kind) => edits.startsWith(kind, start);
    end = edits.indexOf("\n", valueAt);
    if (is("delete-if-aged")) {
      age ??= Number(headers.get("age"));
      if (!(age > 0)) continue;
    }
    const name = edits.slice(nameAt, valueAt - 1);
    if (is("set")) headers.set(name, edits.slice(valueAt, end));
    else if (is("add-item") && !headers.get(name)?.startsWith('"')) headers.set(name, edits.slice(valueAt, end));
    else if (is("add-item") || is("append")) headers.append(name, edits.slice(valueAt, end));
    else if (is("delete")) headers.delete(name);
    else if (is("stop-if-shared")) {
      if (isShared(headers.get(name), end > valueAt)) break;
    } else if (Number(headers.get(name) || Number.NaN) < Number(edits.slice(valueAt, end))) break;
  }
  return headers;
}

/**
 * @param {Request} request
 * @param {string | undefined} edits
 */
export function withEdits(request, edits) {
  if (!edits) return request;
  const copy = new Request(request);
  edit(copy.headers, edits);
  return copy;
}

/** @param {string} edits */
export function newHeaders(edits) {
  return edit(new Headers(), edits);
}

/**
 * @param {View["headers"]} headers
 * @param {string} prefix
 * @returns {string | undefined} A name on each line.
 */
export function namesStarting(headers, prefix) {
  let names = "";
  headers.forEach((_, name) => {
    if (name.startsWith(prefix)) names += `${name}\n`;
  });
  return names || undefined;
}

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
 * @param {number} delay
 * @param {string | undefined} request
 * @param {string} response
 * @param {string | undefined} unreached
 * @param {boolean} dropsBody
 * @param {Ticket} [ticket]
 * @returns {Pass}
 */
export function pass(delay, request, response, unreached, dropsBody, ticket) {
  return { delay, request, response, unreached, dropsBody, splice: undefined, ticket };
}

/**
 * @param {Pass} pass
 * @param {number} start
 * @param {number} end
 * @param {string} text
 */
export function addSplice(pass, start, end, text) {
  pass.splice = { start, end, text };
}

/**
 * Puts a step in front of a handler in the same program.
 * @param {Draft | Pass | Promise<Draft | Pass>} pending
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
 * Fails as soon as the client leaves.
 * @param {number} millis
 * @param {AbortSignal} signal
 */
export function waitTurn(millis, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const timer = setTimeout(resolve, millis);
    signal.addEventListener("abort", () => [clearTimeout(timer), reject(signal.reason)]);
  });
}

/**
 * Whether there is nothing to do but to edit the response.
 * @param {Pass} pass
 * @param {Request} request
 */
export function isPlain(pass, request) {
  return !(pass.ticket || pass.delay || pass.request || pass.dropsBody || BEGUN in request);
}

/**
 * @param {Pass} pass
 * @param {Request} request
 * @param {Background} ctx
 * @param {Send} send
 * @param {boolean} sendsRaw Whether `send` can leave a body encoded.
 * @returns {Promise<Response>}
 */
export async function relay(pass, request, ctx, send, sendsRaw) {
  const watch = pass.ticket && new Watch(pass.ticket, request.signal, ctx, sendsRaw);
  try {
    if (pass.delay) await waitTurn(pass.delay, request.signal);
    watch?.forwarding();
    let response = await send(restored(request, watch) ?? request, pass.request, watch?.raw ?? false);
    if (pass.unreached && UNREACHED in response) edit(response.headers, pass.unreached);
    if (pass.dropsBody && !(UNREACHED in response)) response = withoutBody(response);
    return watch ? watch.follow(response, pass.response) : edited(response, pass.response);
  } catch (error) {
    watch?.fail();
    throw error;
  }
}

/**
 * A copy of the request with its whole body, if some of that has been read.
 * @param {Request} request
 * @param {Watch} [watch]
 */
function restored(request, watch) {
  /** @type {Begun | undefined} */
  const begun = Reflect.get(request, BEGUN);
  if (!begun) return undefined;
  Reflect.deleteProperty(request, BEGUN);
  // A request keeps a body of bytes until it is answered, and a stream only until it is sent.
  if (begun.done && begun.bytes.length <= SMALL_BODY) return new Request(request, { body: begun.bytes });
  const { readable, writable } = passage(request.headers.get("content-length"));
  const writer = writable.getWriter();
  const pump = async () => {
    await writer.write(begun.bytes);
    begun.bytes = new Uint8Array();
    watch?.sent();
    for (let chunk = await (begun.reading ?? begun.reader.read()); !chunk.done; chunk = await begun.reader.read()) {
      await writer.write(chunk.value);
    }
    await writer.close();
  };
  pump().catch((error) => writer.abort(error).catch(() => {}));
  return new Request(request, /** @type {RequestInit} */ ({ body: readable, duplex: "half" }));
}

/** A stream that keeps a Content-Length, which only workerd needs. @param {string | null} length */
export function passage(length) {
  if (typeof FixedLengthStream === "undefined") return new TransformStream();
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
 * The response around the same body, with other headers.
 * @param {Response} response
 * @param {string} edits
 */
export function edited(response, edits) {
  if (!edits || isForeign(response)) return response;
  const copy = new Response(response.body, response);
  edit(copy.headers, edits);
  return copy;
}

/**
 * Reads a fetched body. The runtime's own reader gives 4 KiB at a time, and each read has its cost, so
 * a few streams at once get a larger buffer for as long as they fill it.
 */
class ByteReader {
  static #large = new Set();
  #reader;
  #buffer = new ArrayBuffer(SMALL_READ);
  /** How many more reads may be large, unless one of them brings much. */
  #credit = 0;

  /** @param {ReadableStream} body */
  constructor(body) {
    this.#reader = body.getReader({ mode: "byob" });
  }

  /** The chunk is good until the next read. */
  async read() {
    const large = ByteReader.#large;
    large.delete(this);
    if (this.#credit > 0 && large.size < LARGE_READERS) large.add(this);
    const size = large.has(this) ? LARGE_READ : SMALL_READ;
    if (this.#buffer.byteLength !== size) this.#buffer = new ArrayBuffer(size);
    const chunk = await this.#reader.read(new Uint8Array(this.#buffer));
    if (chunk.done) large.delete(this);
    else [this.#buffer, this.#credit] = [chunk.value.buffer, chunk.value.length < SMALL_READ ? this.#credit - 1 : 4];
    return chunk;
  }

  /** @param {unknown} [reason] */
  cancel(reason) {
    ByteReader.#large.delete(this);
    return this.#reader.cancel(reason);
  }
}

/** Tells an open decision what becomes of its request. */
export class Watch {
  /** @type {Ticket | undefined} */
  #ticket;
  /** How much of the body has been sent. */
  bytes = 0;
  #finish = () => {};
  /** @type {Promise<void>} */
  #ended = new Promise((resolve) => {
    this.#finish = resolve;
  });
  #renewal;
  #signal;
  #isForwarded = false;

  /**
   * @param {Ticket} ticket
   * @param {AbortSignal} signal Says when the client has left.
   * @param {Background} ctx
   * @param {boolean} sendsRaw
   */
  constructor(ticket, signal, ctx, sendsRaw) {
    this.#ticket = ticket;
    this.#signal = signal;
    this.#renewal = setInterval(() => this.#tell((ticket) => ticket.renew()), ticket.renewal);
    this.raw = sendsRaw && ticket.awaitsEnd;
    ctx.waitUntil(this.#ended);
    if (this.#signal.aborted) this.end();
    this.#signal.addEventListener("abort", () => this.end());
  }

  /**
   * A ticket is void once its Wasm instance has trapped, and the response must outlive that.
   * @template T
   * @param {(ticket: Ticket) => T} news
   */
  #tell(news) {
    try {
      return this.#ticket && news(this.#ticket);
    } catch (error) {
      this.#ticket = undefined;
      reportError(error);
    }
  }

  /** Says that the request goes on now. Throws if its client has left, since it has then been refunded. */
  forwarding() {
    this.#signal.throwIfAborted();
    this.#isForwarded = true;
  }

  end() {
    this.#tell((ticket) => (this.#isForwarded ? ticket.ended(this.bytes) : ticket.withdrawn()));
    this.#ticket = undefined;
    clearInterval(this.#renewal);
    this.#finish();
  }

  sent() {
    this.#tell((ticket) => ticket.sent());
  }

  fail() {
    if (!this.#signal.aborted) this.#tell((ticket) => ticket.failed());
    this.end();
  }

  /**
   * Reports the head of the response. Returns the edits to it as they now are, and whether the rest matters.
   * @param {number} status
   * @param {Pick<Headers, "get">} headers
   */
  responded(status, headers) {
    const edits = this.#tell((ticket) => ticket.responded(status, /** @type {Headers} */ (headers)));
    return { edits, awaitsEnd: this.#tell((ticket) => ticket.awaitsEnd) };
  }

  /**
   * @param {Response} response
   * @param {string} editsBefore
   */
  follow(response, editsBefore) {
    const { status, headers, body, webSocket } = response;
    if (UNREACHED in response) this.#tell((ticket) => ticket.unreached());
    const head = this.responded(status, headers);
    const [edits, awaitsEnd] = [head.edits ?? editsBefore, head.awaitsEnd && !isForeign(response)];
    if (awaitsEnd && webSocket) {
      return edited(new Response(null, { status, headers, webSocket: this.#bridge(webSocket) }), edits);
    }
    if (!awaitsEnd) this.end();
    if (isForeign(response) || !body || !(this.raw || awaitsEnd)) {
      this.end();
      return edited(response, edits);
    }

    const encoding = headers.get("content-encoding")?.toLowerCase() ?? "identity";
    const length = this.raw || encoding === "identity" ? headers.get("content-length") : null;
    const stream = passage(length);
    if (awaitsEnd) this.#pump(body, stream.writable, encoding);
    // A handler's own response says whether its body is encoded already, and only a copy of it keeps that.
    /** @type {ResponseInit} */
    const init = this.raw ? { status, statusText: response.statusText, headers, encodeBody: "manual" } : response;
    const copy = new Response(awaitsEnd ? stream.readable : body, init);
    edit(copy.headers, edits);
    return copy;
  }

  /**
   * Moves the body one chunk at a time, at the client's pace.
   * @param {ReadableStream} body
   * @param {WritableStream} client
   * @param {string} encoding
   */
  async #pump(body, client, encoding) {
    const [reader, writer] = [this.raw ? new ByteReader(body) : body.getReader(), client.getWriter()];
    const scanner = this.scanner(encoding);
    this.#signal.addEventListener("abort", () => reader.cancel().catch(() => {}));
    try {
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
        await scanner?.write(chunk.value);
        this.bytes += chunk.value.byteLength;
        await writer.write(chunk.value);
      }
      await scanner?.close();
      this.end();
      await writer.close();
    } catch (error) {
      this.end();
      await Promise.allSettled([reader.cancel(error), writer.abort(error)]);
    }
  }

  /**
   * Shows the ticket a decoded copy of the body, if it reads that. One that cannot be decoded keeps its reservation.
   * @param {string} encoding
   * @returns {{ write(chunk: Uint8Array): unknown, close(): unknown } | undefined}
   */
  scanner(encoding) {
    if (!this.#tell((ticket) => ticket.readsContent)) return undefined;
    const show = (/** @type {Uint8Array} */ chunk) => this.#tell((ticket) => ticket.read(chunk));
    if (!Object.hasOwn(DECODERS, encoding)) return { write: show, close() {} };
    const decoder = new DecompressionStream(/** @type {"gzip"} */ (DECODERS[encoding]));
    const writer = decoder.writable.getWriter();
    const shown = decoder.readable.pipeTo(new WritableStream({ write: show })).catch(() => {});
    /** @type {boolean | undefined} */
    let isText = this.raw ? false : undefined;
    return {
      write(chunk) {
        // A handler may leave the encoding to its server, and nothing but the bytes tells whether it has.
        if (chunk.length) isText ??= STARTS_AS_TEXT.test(String.fromCharCode(...chunk.subarray(0, 8)));
        return isText ? show(chunk) : writer.write(chunk).catch(() => {});
      },
      close: () => Promise.allSettled([writer.close(), shown]),
    };
  }

  /**
   * A socket that is only handed on closes unseen, so this one is passed through message by message.
   * @param {WebSocket} origin
   */
  #bridge(origin) {
    const { 0: client, 1: near } = new WebSocketPair();
    const room = this.#tell((ticket) => ticket.socketRoom) ?? Number.POSITIVE_INFINITY;
    let held = 0;
    const count = (now = origin.bufferedAmount + near.bufferedAmount) => {
      unsent += now - held;
      held = now;
    };
    const recount = setInterval(() => count(), 1000);
    this.#ended.then(() => [clearInterval(recount), count(0)]);
    for (const [from, to] of [
      [origin, near],
      [near, origin],
    ]) {
      const close = (code = 1011, reason = "") => {
        this.end();
        // 1005 and 1006 describe a closing, and may not be sent.
        const sendable = code === 1005 ? 1000 : code === 1006 ? 1011 : code;
        for (const socket of [to, from]) if (socket.readyState !== WebSocket.CLOSED) socket.close(sendable, reason);
      };
      from.binaryType = "arraybuffer";
      from.accept();
      from.addEventListener("message", ({ data }) => {
        if (to.readyState !== WebSocket.OPEN) return;
        // A socket cannot be paused. It may hold as much as it leaves free, and is closed past that.
        count();
        if (held > 0 && held > room - unsent) return close(1013, "The other side is not reading.");
        if (from === origin) this.bytes += data.byteLength ?? new TextEncoder().encode(data).length;
        to.send(data);
      });
      from.addEventListener("close", ({ code, reason }) => close(code, reason));
      from.addEventListener("error", () => close());
    }
    return client;
  }
}
