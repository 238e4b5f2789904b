// What limiter.js needs from its platform, in Node. src/js/workerd.js has the same for Cloudflare.

import { readFileSync } from "node:fs";
import { wakeAtExit } from "../src/js/io.js";

export { fromYaml } from "./command.js";

wakeAtExit(process);

/** The request is not on Cloudflare, so the headers that Cloudflare sets are only the client's word. @type {number} */
export const FLAGS = 1;

export const MOST_LIMITERS = 256;

export const compiled = () => readFileSync(`${import.meta.dirname}/../rltbe.wasm`);

export class WorkerEntrypoint {
  constructor() {
    throw new Error("LimiterService runs only in a Cloudflare Worker.");
  }
}

/**
 * Says who sent a `Request`. A view knows that already.
 * @param {Request | View} request
 * @param {any} given What Hono's Node server passes as bindings has the socket.
 * @param {import("./index.d.ts").Options<never>} options
 */
export function adopt(request, given, { address }) {
  if ("peek" in request) return;
  const socket = given?.incoming?.socket;
  const rltbeAddress = address?.(request, /** @type {never} */ (given)) ?? socket?.remoteAddress;
  Object.assign(request, {
    rltbeAddress,
    rltbeConnection: `${socket?.remotePort}`,
    rltbeRawHeaders: given?.incoming?.rawHeaders,
  });
}

/**
 * Returns what gives the settings. The environment is read once, at the first request.
 * @param {object} [own] Settings that the program gives, over the environment's.
 * @returns {(bindings: any) => Env}
 */
export function settings(own) {
  /** @type {Env | undefined} */
  let read;
  return (bindings) => {
    read ??= { ...process.env, ...(!bindings?.incoming && bindings), ...own };
    return /** @type {Env} */ (read);
  };
}
