// A request of node:http, as the Wasm reads it.

import { repeatedNames } from "../src/js/facts.js";
import { logError } from "../src/js/log.js";
import { peerOf } from "./peer.js";

/** @import { IncomingMessage } from "node:http" */

const NOTHING = new Uint8Array();
let hasWarned = false;

/**
 * A framework that trusts every hop lets clients choose their own address.
 * @param {string} framework
 * @param {string} setting
 */
export function warnOfTrustingAll(framework, setting) {
  if (hasWarned) return;
  hasWarned = true;
  const message = `Under \`${setting}: true\` clients can choose their \`req.ip\`, so it is not used. Give ${framework} the addresses of your proxies.`;
  logError("trust_proxy_ignored", { message });
}

/** @implements {View} */
export class NodeRequest {
  #request;
  #body;
  /** Earlier middleware has read the body. What a limiter has read and put back does not count. */
  #isTaken;
  /** It has parsed it too, so the body is shown as JSON. */
  #isParsed;
  bytes = NOTHING;

  /**
   * @param {IncomingMessage & { originalUrl?: string }} request
   * @param {unknown} body What the framework has made of it, if it has been read.
   * @param {string | undefined} address The one that the framework has found.
   */
  constructor(request, body, address) {
    const { headers } = request;
    this.#request = request;
    this.#body = body;
    this.#isTaken = request.readableDidRead && Boolean(request.readableEnded || request.readableFlowing);
    this.#isParsed = this.#isTaken && body !== undefined && typeof body !== "string" && !Buffer.isBuffer(body);
    this.rltbeAddress = address ?? peerOf(request);
    this.method = request.method ?? "GET";
    // Under a mount, Express cuts the start off `url`. A request may also name its target as a whole URL.
    const target = (request.originalUrl ?? request.url ?? "").replace(/^[a-z][\w+.-]*:\/\/[^/?#]*/i, "");
    const host = `${headers[":authority"] ?? headers.host ?? ""}`.replace(/[/?#].*/s, "");
    const scheme = Reflect.get(request.socket, "encrypted") ? "https" : "http";
    this.url = `${scheme}://${host}${target.startsWith("/") ? "" : "/"}${target}`;
  }

  get headers() {
    return this;
  }

  toRequest() {
    const given = Object.entries(this.#request.headers).filter(([name]) => !name.startsWith(":"));
    return new Request(this.url, { method: this.method, headers: given.map(([name, value]) => [name, `${value}`]) });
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
    if (this.#isTaken && name.startsWith("content-")) {
      if (name === "content-encoding") return null;
      if (name === "content-type" && this.#isParsed) return "application/json";
    }
    return typeof value === "string" ? value : Array.isArray(value) ? value.join(", ") : null;
  }

  /** @type {View["readBody"]} */
  async readBody(most, signal) {
    const request = this.#request;
    const body = this.#body;
    if (this.#isTaken && this.bytes === NOTHING) {
      if (body === undefined) throw new Error("earlier middleware has read it, and left no `req.body`");
      this.bytes = Buffer.from(this.#isParsed ? JSON.stringify(body) : /** @type {string} */ (body));
    } else if (!request.readableEnded) {
      this.bytes = await readAndPutBack(request, most, signal);
    }
    return this.bytes.length;
  }
}

/**
 * Whether the end of the body has come, though it has not been read. `complete` says so only over HTTP/1.
 * @param {IncomingMessage} request
 */
const hasArrived = (request) => Reflect.get(request, "_readableState").ended;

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
      if (length <= most && !hasArrived(request)) return false;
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
