// A plugin and a hook for Fastify.

import { edit } from "../src/js/headers.js";
import { Mount } from "../src/js/mount.js";
import { admit } from "./node-mount.js";
import { NodeRequest, warnOfTrustingAll } from "./node-request.js";

/** @import { FastifyInstance, FastifyReply, FastifyRequest } from "fastify" */
/** @import { Draft } from "../src/js/steps.js" */

const OWN_ROUTES = "/.rltbe/*";
const STRANGER = "198.51.100.1";
/** A request from a stranger who claims to come through more proxies than anyone has. */
const FORGED = {
  socket: { remoteAddress: "198.51.100.2" },
  headers: { "x-forwarded-for": STRANGER + ", 198.51.100.2".repeat(32) },
};

/** Whether the app believes what any client says of its address. @param {FastifyRequest} request */
function trustsAll(request) {
  const believes = Object.create(request, { raw: { value: FORGED } }).ip === STRANGER;
  if (believes) warnOfTrustingAll("Fastify", "trustProxy");
  return believes;
}

/**
 * @param {FastifyReply} reply
 * @param {Draft} draft
 */
function answer(reply, { status, edits, body }) {
  /** @type {Pick<Headers, "set" | "delete">} */
  const headers = { set: (name, value) => reply.header(name, value), delete: (name) => reply.removeHeader(name) };
  edit(headers, edits);
  // Fastify leaves the type of bytes as it is.
  reply.code(status).send(Buffer.from(body));
}

/** @type {typeof import("./fastify.d.ts").rateLimitHook} */
export function rateLimitHook(source, options = {}) {
  const mount = new Mount(source, options).examine();
  /** @type {boolean | undefined} */
  let ignoresIp;
  return function rltbe(request, reply, done) {
    ignoresIp ??= trustsAll(request);
    const view = new NodeRequest(request.raw, request.body, ignoresIp ? undefined : request.ip);
    admit(mount, view, request, request.raw, reply.raw, {
      next: done,
      fail: done,
      answer: (draft) => answer(reply, draft),
    });
  };
}

/**
 * `logLevel` and the two after it are Fastify's own options.
 * @param {FastifyInstance} app
 * @param {import("./fastify.d.ts").PluginOptions & { logLevel?: unknown, logSerializers?: unknown, prefix?: string }} given
 */
async function plugin(app, { limiter, logLevel: _level, logSerializers: _serializers, prefix, ...options }) {
  if (!app?.addHook) throw new TypeError("`rateLimit` is a plugin: app.register(rateLimit, { limiter }).");
  if (!limiter) throw new TypeError("Give the plugin `limiter`: a limiter, or rules.");
  if (prefix)
    throw new TypeError("To limit only what is under a prefix, register this in the plugin that has the prefix.");
  const hook = rateLimitHook(limiter, options);
  // The app's own auth runs in the hooks before this one.
  app.addHook(options.user || options.customer ? "preHandler" : "onRequest", hook);

  // Under a prefix, Fastify runs no hook for a path that has no route.
  if (!app.hasRoute({ method: "GET", url: app.prefix.replace(/\/$/, "") + OWN_ROUTES })) {
    // `hide` keeps it out of generated API docs.
    const schema = /** @type {object} */ ({ hide: true });
    /** Only a client's own budget waits for the app's auth. @type {typeof hook} */
    const onRequest = (request, reply, done) =>
      Object(request.params)["*"] === "budget" ? done() : hook(request, reply, done);
    app.all(OWN_ROUTES, { onRequest, schema }, (_, reply) => reply.callNotFound());
  }
}

/** Fastify would otherwise keep its hook from the routes beside it. @type {typeof import("./fastify.d.ts").rateLimit} */
export const rateLimit = Object.assign(plugin, {
  [Symbol.for("skip-override")]: true,
  [Symbol.for("fastify.display-name")]: "rltbe",
});
