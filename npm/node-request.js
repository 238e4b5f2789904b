// A request of node:http, as the Wasm reads it.

import { repeatedNames } from "../src/js/facts.js";

/** @import { IncomingMessage } from "node:http" */

const NOTHING = new Uint8Array();
let hasWarned = false;

function warnOfTrustingAll() {
  const message =
    "Under `trust proxy: true` clients can choose their `req.ip`, so it is not used. Give Express the number of your proxies, or their addresses.";
  console.error(JSON.stringify({ event: "trust_proxy_ignored", time: new Date().toISOString(), message }));
  hasWarned = true;
}

/**
 * The address that Express has found, if the app has told it which proxies to trust. One that trusts every
 * hop lets clients choose their own.
 * @param {IncomingMessage & { ip?: string, app?: { get?(setting: string): any } }} request
 */
function addressInExpress(request) {
  const trusts = request.app?.get?.("trust proxy fn");
  const trustsAll = trusts?.("198.51.100.1", Number.MAX_SAFE_INTEGER);
  if (trustsAll && !hasWarned) warnOfTrustingAll();
  return trusts && !trustsAll ? request.ip : undefined;
}

/** @implements {View} */
export class NodeRequest {
  #request;
  /** Set if earlier middleware has parsed the body, which is then shown as JSON. */
  #isParsed;
  bytes = NOTHING;

  /** @param {IncomingMessage & { originalUrl?: string, body?: unknown }} request */
  constructor(request) {
    this.#request = request;
    const { body, headers } = request;
    this.#isParsed = request.readableDidRead && typeof body === "object" && !Buffer.isBuffer(body);
    this.method = request.method ?? "GET";
    // Under a mount, Express cuts the start off `url`. A request may also name its target as a whole URL.
    const target = (request.originalUrl ?? request.url ?? "").replace(/^[a-z][\w+.-]*:\/\/[^/?#]*/i, "");
    const host = `${headers[":authority"] ?? headers.host ?? ""}`.replace(/[/?#].*/s, "");
    this.url = `http://${host}${target.startsWith("/") ? "" : "/"}${target}`;
  }

  get headers() {
    return this;
  }

  get rltbeAddress() {
    return addressInExpress(this.#request) ?? this.#request.socket.remoteAddress;
  }

  get rltbeRawHeaders() {
    return this.#request.rawHeaders;
  }

  get rltbeConnection() {
    return `${this.#request.socket.remotePort}`;
  }

  /** @type {View["headers"]["forEach"]} */
  forEach(each) {
    const { headers } = this.#request;
    for (const name in headers) each(undefined, name);
    if (this.#isParsed && !("content-type" in headers)) each(undefined, "content-type");
  }

  /** @param {string} name */
  get(name) {
    const value = this.#request.headers[name];
    // Node joins most repeated headers, but of this one it keeps the first.
    if (name === "authorization" && value && repeatedNames(this).has(name)) return `${value},`;
    if (this.#request.readableDidRead && name.startsWith("content-")) {
      if (name === "content-encoding") return null;
      if (name === "content-type" && this.#isParsed) return "application/json";
    }
    return typeof value === "string" ? value : Array.isArray(value) ? value.join(", ") : null;
  }

  /** @type {View["peek"]} */
  async peek(most, signal) {
    const request = this.#request;
    if (this.bytes === NOTHING && request.readableDidRead) {
      if (request.body === undefined) throw new Error("earlier middleware has read it, and left no `req.body`");
      this.bytes = Buffer.from(this.#isParsed ? JSON.stringify(request.body) : /** @type {string} */ (request.body));
    } else if (!request.readableEnded) {
      this.bytes = await readAndPutBack(request, most, signal);
    }
    return this.bytes.length;
  }
}

/**
 * Whatever this reads is back in the stream before the stream can end, so the handler gets it all.
 * @param {IncomingMessage} request
 * @param {number} most
 * @param {AbortSignal} signal
 * @returns {Promise<Uint8Array<ArrayBuffer>>}
 */
function readAndPutBack(request, most, signal) {
  return new Promise((resolve, reject) => {
    let room = Buffer.alloc(0);
    let length = 0;
    const stop = () => {
      request.off("readable", read).off("close", leave);
      signal.removeEventListener("abort", stop);
      if (length) request.unshift(room.subarray(0, length));
    };
    const leave = () => {
      stop();
      reject(new Error("the client left"));
    };
    const read = () => {
      while (request.readableLength && length <= most) {
        const chunk = request.read(request.readableLength);
        if (length + chunk.length > room.length) room = Buffer.concat([room], 2 * length + chunk.length);
        length += chunk.copy(room, length);
      }
      if (length <= most && !request.complete) return false;
      stop();
      resolve(room.subarray(0, length));
      return true;
    };
    if (request.destroyed) return leave();
    if (read()) return;
    request.on("readable", read).on("close", leave);
    signal.addEventListener("abort", stop);
  });
}
