// Forward: carries an allowed request to the origin and its response back. This is JavaScript so
// that no Wasm memory is tied to a request in flight, which the runtime may drop at any await.
// wasm-bindgen copies this file on its own, so it can import nothing.

/**
 * Leave to go on, as lines: RLTBE-Degraded, traceparent, the delay in milliseconds, then the values
 * of the limit headers that `addLimits` names. Any line may be empty.
 * @typedef {string | { lines: string, ticket: Ticket }} Pass
 * @typedef {import("rltbe:wasm").Ticket} Ticket
 * @typedef {(request: Request, raw: boolean) => Promise<Response>} Send
 *   With `raw`, it leaves the body encoded.
 */

const OWN_HEADER = /^rltbe[-_]/;
const RENEWAL = 10_000;
/** @type {Record<string, string>} */
const DECODERS = { gzip: "gzip", "x-gzip": "gzip", deflate: "deflate", br: "brotli" };

/**
 * @param {number} status
 * @param {string} text Lines of names and values in turn, an empty line, and the body.
 */
export function draft(status, text) {
  const end = text.indexOf("\n\n");
  const [lines, headers] = [text.slice(0, end).split("\n"), new Headers()];
  for (let at = 0; at < lines.length; at += 2) headers.set(lines[at], lines[at + 1]);
  return { body: text.slice(end + 2), init: new Response(null, { status, headers }) };
}

/**
 * A draft holds no stream, so it can answer any number of requests.
 * @param {ReturnType<typeof draft>} draft
 */
export function reply({ body, init }) {
  return new Response(body, init);
}

/**
 * @param {string} lines
 * @param {Ticket} ticket
 * @returns {Pass}
 */
export function ticketed(lines, ticket) {
  return { lines, ticket };
}

/**
 * For a Worker that has the limiter as a library.
 * @param {Response | Pass | Promise<Response | Pass>} pending
 * @param {Request} request
 * @param {ExecutionContext} ctx
 * @param {Send} send
 */
export async function guard(pending, request, ctx, send) {
  const step = await pending;
  return step instanceof Response ? step : relay(step, request, ctx, send, false);
}

/**
 * @param {Pass} pass
 * @param {Request} request
 * @param {ExecutionContext} ctx
 * @param {Send} send
 * @param {boolean} sendsRaw Whether `send` can leave a body encoded.
 * @returns {Promise<Response>}
 */
export async function relay(pass, request, ctx, send, sendsRaw) {
  const [degraded, traceparent, delay, ...limits] = (typeof pass === "string" ? pass : pass.lines).split("\n");
  const watch = typeof pass === "string" ? undefined : new Watch(pass.ticket, request, ctx, sendsRaw);
  try {
    if (delay) await scheduler.wait(Number(delay), { signal: request.signal });
    const onward = prepared(request, degraded, traceparent, watch?.readsContent);
    const response = await send(onward, watch?.raw ?? false);
    return watch ? watch.follow(response, limits) : limited(response, limits);
  } catch (error) {
    watch?.fail();
    throw error;
  }
}

/**
 * The request itself, unless one of its headers has to change.
 * @param {Request} request
 * @param {string} degraded
 * @param {string} traceparent
 */
function prepared(request, degraded, traceparent, readsContent = false) {
  /** @type {[string, string][]} */
  const changes = [];
  for (const name of request.headers.keys()) if (OWN_HEADER.test(name)) changes.push([name, ""]);
  if (degraded) changes.push(["RLTBE-Degraded", degraded]);
  if (traceparent) changes.push(["traceparent", traceparent]);
  if (readsContent) {
    // A client must not hide its usage by asking for an encoding that cannot be read here.
    const offered = request.headers.get("accept-encoding")?.split(",") ?? [];
    const readable = offered.filter((coding) => /^\s*(gzip|deflate|br|identity)\s*(;|$)/i.test(coding));
    if (readable.length < offered.length) changes.push(["accept-encoding", readable.join(",") || "identity"]);
  }
  if (changes.length === 0) return request;
  const copy = new Request(request);
  for (const [name, value] of changes) {
    if (value) copy.headers.set(name, value);
    else copy.headers.delete(name);
  }
  return copy;
}

/** No script can make a response with a status such as 999, so that one goes back as it came. */
const isForeign = (/** @type {Response} */ response) =>
  response.status > 599 || (response.status < 200 && !response.webSocket);

/**
 * The response around the same body, with the limit headers.
 * @param {Response} response
 * @param {string[]} limits
 */
function limited(response, limits) {
  if (limits.length <= 1 || isForeign(response)) return response;
  const copy = new Response(response.body, response);
  addLimits(copy.headers, limits);
  return copy;
}

/**
 * @param {Headers} headers
 * @param {string[]} limits In the order of `HEADER_NAMES` in the crate rltbe-limiter.
 */
function addLimits(headers, [limit, remaining, reset, strategy, policy, budgets]) {
  const theirs = limit && headers.get("X-RateLimit-Remaining");
  if (limit && !(theirs && Number(theirs) < Number(remaining))) {
    headers.set("X-RateLimit-Limit", limit);
    headers.set("X-RateLimit-Remaining", remaining);
    headers.set("X-RateLimit-Reset", reset);
  }
  if (strategy) headers.set("X-RateLimit-Strategy", strategy);
  if (policy) {
    headers.append("RateLimit-Policy", policy);
    headers.append("RateLimit", budgets);
  }
}

/** Tells an open decision what becomes of its request. */
class Watch {
  /** @type {Ticket | undefined} */
  #ticket;
  #bytes = 0;
  #ended = Promise.withResolvers();
  #renewal = setInterval(() => this.#tell((ticket) => ticket.renew()), RENEWAL);
  #signal;

  /**
   * @param {Ticket} ticket
   * @param {Request} request
   * @param {ExecutionContext} ctx
   * @param {boolean} sendsRaw
   */
  constructor(ticket, request, ctx, sendsRaw) {
    this.#ticket = ticket;
    this.#signal = request.signal;
    this.readsContent = ticket.readsContent;
    this.raw = sendsRaw && ticket.awaitsEnd;
    ctx.waitUntil(this.#ended.promise);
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

  end() {
    this.#tell((ticket) => ticket.end(this.#bytes));
    this.#ticket = undefined;
    clearInterval(this.#renewal);
    this.#ended.resolve(undefined);
  }

  fail() {
    if (!this.#signal.aborted) this.#tell((ticket) => ticket.responded(500, new Headers()));
    this.end();
  }

  /**
   * @param {Response} response
   * @param {string[]} limitsBefore
   */
  follow(response, limitsBefore) {
    const { status, headers, body, webSocket } = response;
    const limits = this.#tell((ticket) => ticket.responded(status, headers))?.split("\n") ?? limitsBefore;
    const awaitsEnd = this.#tell((ticket) => ticket.awaitsEnd) && !isForeign(response);
    if (awaitsEnd && webSocket) {
      return limited(new Response(null, { status, headers, webSocket: this.#bridge(webSocket) }), limits);
    }
    if (!awaitsEnd) this.end();
    if (isForeign(response) || !body || !(this.raw || awaitsEnd)) {
      this.end();
      return limited(response, limits);
    }

    const encoding = headers.get("content-encoding")?.toLowerCase() ?? "identity";
    const length = this.raw || encoding === "identity" ? headers.get("content-length") : null;
    const stream =
      length && /^\d{1,15}$/.test(length) ? new FixedLengthStream(Number(length)) : new IdentityTransformStream();
    if (awaitsEnd) this.#pump(body, stream.writable, this.raw ? encoding : "identity");
    const init = { status, statusText: response.statusText, headers };
    const copy = new Response(awaitsEnd ? stream.readable : body, {
      ...init,
      encodeBody: this.raw ? "manual" : "automatic",
    });
    addLimits(copy.headers, limits);
    return copy;
  }

  /**
   * Moves the body one chunk at a time, at the client's pace.
   * @param {ReadableStream} body
   * @param {WritableStream} client
   * @param {string} encoding
   */
  async #pump(body, client, encoding) {
    const [reader, writer] = [body.getReader(), client.getWriter()];
    const scanner = this.#tell((ticket) => ticket.readsContent) ? this.#scanner(encoding) : undefined;
    this.#signal.addEventListener("abort", () => reader.cancel().catch(() => {}));
    try {
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
        await scanner?.write(chunk.value);
        this.#bytes += chunk.value.byteLength;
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
   * Shows the ticket a decoded copy of the body. One that cannot be decoded keeps its reservation.
   * @param {string} encoding
   * @returns {{ write(chunk: Uint8Array): unknown, close(): unknown }}
   */
  #scanner(encoding) {
    const show = (/** @type {Uint8Array} */ chunk) => this.#tell((ticket) => ticket.read(chunk));
    if (!Object.hasOwn(DECODERS, encoding)) return { write: show, close() {} };
    const decoder = new DecompressionStream(/** @type {"gzip"} */ (DECODERS[encoding]));
    const writer = decoder.writable.getWriter();
    const shown = decoder.readable.pipeTo(new WritableStream({ write: show })).catch(() => {});
    return {
      write: (chunk) => writer.write(chunk).catch(() => {}),
      close: () => Promise.allSettled([writer.close(), shown]),
    };
  }

  /**
   * A socket that is only handed on closes unseen, so this one is passed through message by message.
   * @param {WebSocket} origin
   */
  #bridge(origin) {
    const { 0: client, 1: near } = new WebSocketPair();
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
        this.#bytes += from === origin ? (data.byteLength ?? data.length) : 0;
        if (to.readyState === WebSocket.OPEN) to.send(data);
      });
      from.addEventListener("close", ({ code, reason }) => close(code, reason));
      from.addEventListener("error", () => close());
    }
    return client;
  }
}
