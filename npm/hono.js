// Middleware for Hono.

import { runtime } from "rltbe:platform";
import { addLimits } from "../src/js/headers.js";
import { Mount, setTrail, trailOn } from "../src/js/mount.js";
import { guard, isPlain, withLimits } from "../src/js/relay.js";
import { reply } from "../src/js/steps.js";
import { viewOfRead } from "./hono-request.js";

/** @import { Context } from "hono" */

/** Hono throws where there is no execution context. @param {Context} context */
function background(context) {
  try {
    return context.env?.incoming ? runtime.ctx : context.executionCtx;
  } catch {
    return runtime.ctx;
  }
}

/**
 * Hono would lay the headers of the old response over those of the new one.
 * @param {Context} context
 * @param {Response} response
 */
function replace(context, response) {
  context.res = undefined;
  context.res = response;
}

/**
 * The limiter's own answer, with the headers that earlier middleware has set.
 * @param {Context} context
 * @param {import("../src/js/steps.js").Draft} draft
 */
function answer(context, draft) {
  const response = reply(draft);
  const earlier = [...context.newResponse(null).headers];
  if (!earlier.length) return response;
  const kept = earlier.filter(([name]) => name === "access-control-expose-headers" || !response.headers.has(name));
  for (const [name, value] of kept) response.headers.append(name, value);
  replace(context, response);
}

/** @type {typeof import("./hono.d.ts").rateLimit} */
export function rateLimit(source, options = {}) {
  const mount = new Mount(source, options).examine();
  return async function rltbe(context, next) {
    const { req, env } = context;
    const request = req.raw;
    /** @type {import("../src/js/mount.js").Visit} */
    const visit = {
      request: request.bodyUsed ? viewOfRead(req) : request,
      original: request,
      env,
      ctx: background(context),
      about: [request, env, context],
      earlier: trailOn(context) ?? trailOn(request),
    };
    const pending = mount.admit(visit);
    const step = pending instanceof Promise ? await pending : pending;
    if ("status" in step) return answer(context, step);

    const trail = mount.trailOf(step, visit);
    setTrail(context, trail);
    context.set("rltbe", trail.decision);
    if (isPlain(step, request)) {
      await next();
      try {
        addLimits(context.res.headers, step);
      } catch {
        // The headers of a fetched response cannot be changed.
        replace(context, withLimits(context.res, step));
      }
      return;
    }
    const handler = async (/** @type {Request} */ whole) => {
      req.raw = whole;
      await next();
      return context.res;
    };
    replace(context, await guard(step, request, visit.ctx, handler));
  };
}
