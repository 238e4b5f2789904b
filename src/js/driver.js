// Tells a ticket what becomes of its request. Every adapter that sees responses does so through a `Driver`.

import { listOf } from "./headers.js";

/** @import { Ticket } from "rltbe:wasm" */
/** @import { Permit } from "./steps.js" */
/** @typedef {{ write(chunk: Uint8Array): unknown, close(): Promise<unknown> | undefined }} Decoder */

/** How JSON and server-sent events start. */
const STARTS_AS_TEXT = /^[\s{[:deir][\s -~]*$/;
/** @type {Record<string, string>} */
const FORMATS = { gzip: "gzip", "x-gzip": "gzip", deflate: "deflate", br: "brotli" };

/**
 * Waits out a request's delay, and fails as soon as its client leaves.
 * @param {number} millis
 * @param {AbortSignal} signal
 */
export function waitTurn(millis, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const timer = setTimeout(resolve, millis);
    signal.addEventListener("abort", () => {
      clearTimeout(timer);
      reject(signal.reason);
    });
  });
}

/** @param {Pick<Headers, "get">} headers */
export const encodingOf = (headers) => headers.get("content-encoding")?.toLowerCase() ?? "identity";

/** @typedef {(format: string, show: (chunk: Uint8Array) => void) => Decoder} Decompress */

/** @type {Decompress} */
let decompress = (format, show) => {
  const stream = new DecompressionStream(/** @type {"gzip"} */ (format));
  const writer = stream.writable.getWriter();
  const shown = stream.readable.pipeTo(new WritableStream({ write: show })).catch(() => {});
  return {
    write: (chunk) => writer.write(chunk).catch(() => {}),
    close: () => Promise.allSettled([writer.close(), shown]),
  };
};

/** For a platform whose `DecompressionStream` may lack a format. @param {Decompress} own */
export function decompressWith(own) {
  decompress = own;
}

/**
 * Shows a decoded copy of a body. Of one that cannot be decoded it shows nothing, so the reservation stands.
 * @param {string} encoding
 * @param {boolean} isRaw Whether the bytes are known to be in that encoding.
 * @param {(chunk: Uint8Array) => void} show
 * @returns {Decoder}
 */
function newDecoder(encoding, isRaw, show) {
  if (!Object.hasOwn(FORMATS, encoding)) return { write: show, close: () => undefined };
  const decoder = decompress(FORMATS[encoding], show);
  let isText = isRaw ? false : undefined;
  return {
    write(chunk) {
      // A handler may leave the encoding to its server, and nothing but the bytes tells whether it has.
      if (chunk.length) isText ??= STARTS_AS_TEXT.test(String.fromCharCode(...chunk.subarray(0, 8)));
      return isText ? show(chunk) : decoder.write(chunk);
    },
    close: decoder.close,
  };
}

/**
 * An adapter calls `forwarding`, then `responded`, then `read` for each chunk, and then `finish`. It may
 * call `end` or `fail` at any point, and the driver ends by itself if the client leaves.
 */
export class Driver {
  /** How much of the body has been sent. */
  bytes = 0;
  /** @type {Ticket | undefined} */
  #ticket;
  #permit;
  #signal;
  #renewal;
  #isForwarded = false;
  /** @type {Decoder | undefined} */
  #decoder;
  #onLeaving = () => this.end();
  #resolveEnded = () => {};
  /** @type {Promise<void>} */
  ended = new Promise((resolve) => {
    this.#resolveEnded = resolve;
  });

  /**
   * @param {Permit} permit
   * @param {Ticket} ticket The permit's.
   * @param {AbortSignal} signal Says when the client has left.
   * @param {Background} ctx
   */
  constructor(permit, ticket, signal, ctx) {
    permit.driver = this;
    this.#permit = permit;
    this.#ticket = ticket;
    this.#signal = signal;
    this.#renewal = setInterval(() => this.#tell((ticket) => ticket.renew()), ticket.renewal);
    ctx.waitUntil(this.ended);
    if (signal.aborted) this.end();
    signal.addEventListener("abort", this.#onLeaving);
  }

  /** From here on it does not end by itself when the client leaves, since it has more to be shown. */
  outliveClient() {
    this.#signal.removeEventListener("abort", this.#onLeaving);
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

  /** Whether the response's body matters. */
  get awaitsEnd() {
    return this.#tell((ticket) => ticket.awaitsEnd) ?? false;
  }

  /** Whether the body's content matters, and not only its length. */
  get readsContent() {
    return this.#tell((ticket) => ticket.readsContent) ?? false;
  }

  /** How many bytes all WebSockets together may hold. */
  get socketRoom() {
    return this.#tell((ticket) => ticket.socketRoom) ?? Number.POSITIVE_INFINITY;
  }

  /** The request goes on now. Throws if its client has left, since it has then been refunded. */
  forwarding() {
    this.#signal.throwIfAborted();
    this.#isForwarded = true;
  }

  /** The origin has taken the request's body. */
  sent() {
    this.#tell((ticket) => ticket.sent());
  }

  /** The response that follows is not the origin's, which could not be reached. */
  unreached() {
    this.#tell((ticket) => ticket.unreached());
  }

  /**
   * Reports the head of the response, and brings the permit's limit headers up to date.
   * @param {number} status
   * @param {Pick<Headers, "get">} headers
   */
  responded(status, headers) {
    const limits = this.#tell((ticket) => ticket.responded(status, /** @type {Headers} */ (headers)));
    if (limits !== undefined) this.#permit.limits = listOf(limits);
    if (!this.awaitsEnd) this.end();
  }

  /**
   * Says how the chunks that follow are encoded.
   * @param {string} encoding
   * @param {boolean} isRaw
   */
  beginBody(encoding, isRaw) {
    if (!this.readsContent) return;
    try {
      this.#decoder = newDecoder(encoding, isRaw, (chunk) => this.#tell((ticket) => ticket.read(chunk)));
    } catch (error) {
      // This platform cannot decode it.
      reportError(error);
    }
  }

  /** If this gives a promise, the chunk is needed until that is settled. @param {Uint8Array} chunk */
  read(chunk) {
    this.bytes += chunk.byteLength;
    return this.#decoder?.write(chunk);
  }

  /** The body is whole. */
  finish() {
    const closing = this.#decoder?.close();
    return closing ? closing.then(() => this.end()) : this.end();
  }

  /** A later limiter has refused the request, so it was not served after all. */
  withdraw() {
    this.#isForwarded = false;
    this.#permit.limits = [];
    this.end();
  }

  /** No response will come. */
  fail() {
    if (!this.#signal.aborted) this.#tell((ticket) => ticket.failed());
    this.end();
  }

  end() {
    this.#tell((ticket) => (this.#isForwarded ? ticket.ended(this.bytes) : ticket.withdrawn()));
    this.#ticket = undefined;
    clearInterval(this.#renewal);
    this.#resolveEnded();
  }
}
