// What limiter.js needs from its platform, on Cloudflare. npm/platform/ has the same for other hosts.

import { env, waitUntil } from "cloudflare:workers";
import module from "rltbe:module";

export { WorkerEntrypoint } from "cloudflare:workers";

/** @type {number} */
export const FLAGS = 0;

/** They share the memory of one isolate. */
export const MOST_LIMITERS = 8;

export const compiled = () => module;

/** What stands in for the `env` and the `ctx` that a call leaves out. @type {{ env: unknown, ctx: Background }} */
export const runtime = { env, ctx: { waitUntil } };

/** A Worker is one bundle. @type {<T>(name: string, own: T) => T} */
export const oneInProcess = (_, own) => own;

/** The platform has put all that is known of the client on the request. @type {(request: Request | View, sender: Sender) => void} */
export function noteSender() {}

/**
 * Returns what makes the settings from a request's bindings.
 * @param {object} [own] Settings that the program gives, over those.
 * @returns {(bindings: unknown) => Env}
 */
export function settings(own) {
  return (bindings) => /** @type {Env} */ (own ? { ...Object(bindings ?? env), ...own } : (bindings ?? env));
}

/** @param {object} [own] */
export const settingsAtStart = (own) => settings(own)(undefined);

/** @type {(text: string) => string} */
export function fromYaml() {
  throw new Error(
    "In a Worker, rules are an object or JSON. Convert YAML with: npx rltbe json rules.yaml > rules.json",
  );
}
