// A plugin and a hook for Fastify.

import { runtime } from "rltbe:platform";
import { edit } from "../src/js/headers.js";
import { Mount, setTrail, trailOn } from "../src/js/mount.js";
import { NodeRequest, warnOfTrustingAll } from "./node-request.js";
import { discardBody, forward } from "./node-response.js";

/** @import { FastifyInstance, FastifyReply, FastifyRequest } from "fastify" */
/** @import { Draft, Step } from "../src/js/steps.js" */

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
  discardBody(reply.request.raw);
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
    const { raw } = request;
    const view = new NodeRequest(raw, request.body, ignoresIp ? undefined : request.ip);
    const visit = { request: view, ctx: runtime.ctx, about: [request], earlier: trailOn(raw) };
    /** @param {Step} step */
    const act = (step) => {
      if ("status" in step) return answer(reply, step);
      const trail = mount.trailOf(step, visit);
      setTrail(raw, trail);
      request.rltbe = trail.decision;
      forward(step, raw, reply.raw, done);
    };
    const step = mount.admit(visit);
    if (step instanceof Promise) step.then(act, (error) => done(error || new Error("`user` failed")));
    else act(step);
  };
}

/**
 * @param {FastifyInstance} app
 * @param {import("./fastify.d.ts").PluginOptions<string>} given
 */
async function plugin(app, { limiter, ...options }) {
  if (!app?.addHook) throw new TypeError("`rateLimit` is a plugin: app.register(rateLimit, { limiter }).");
  if (!limiter) throw new TypeError("Give the plugin `limiter`: a limiter, or rules.");
  const hook = rateLimitHook(limiter, options);
  // The app's own auth runs in the hooks before this one.
  app.addHook(options.user || options.customer ? "preHandler" : "onRequest", hook);
  // Under a prefix, Fastify runs no hook for a path that has no route.
  if (!app.hasRoute({ method: "GET", url: app.prefix + OWN_ROUTES })) {
    // `hide` keeps it out of generated API docs.
    const schema = /** @type {object} */ ({ hide: true });
    app.all(OWN_ROUTES, { onRequest: hook, schema }, (_, reply) => reply.callNotFound());
  }
}

/** Fastify would otherwise keep its hook from the routes beside it. @type {typeof import("./fastify.d.ts").rateLimit} */
export const rateLimit = Object.assign(plugin, {
  [Symbol.for("skip-override")]: true,
  [Symbol.for("fastify.display-name")]: "rltbe",
});
