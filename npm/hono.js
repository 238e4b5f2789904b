// Middleware for Hono.

import { addLimits } from "../src/js/headers.js";
import { ALWAYS, Limiter } from "../src/js/limiter.js";
import { guard, isPlain, withLimits } from "../src/js/relay.js";
import { reply } from "../src/js/steps.js";

/** @import { Context } from "hono" */

/** Hono throws where there is no execution context. @param {Context} context */
function background(context) {
  try {
    return context.env?.incoming ? ALWAYS : context.executionCtx;
  } catch {
    return ALWAYS;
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

/** @type {typeof import("./hono.d.ts").rateLimit} */
export function rateLimit(rules, options) {
  const limits = new Limiter(rules, /** @type {never} */ (options));
  return async function rltbe(context, next) {
    const { req } = context;
    // Hono keeps a body that earlier middleware has read.
    if (req.raw.bodyUsed) req.raw = new Request(req.raw, { body: await req.arrayBuffer() });
    const request = req.raw;
    const ctx = background(context);
    const pending = limits.admit(request, context.env, ctx, 0, [request, context.env, context]);
    const step = pending instanceof Promise ? await pending : pending;
    if ("status" in step) return reply(step);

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
    replace(context, await guard(step, request, ctx, handler));
  };
}
