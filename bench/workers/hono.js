// hono-rate-limiter with its memory store and its headers, and the same three limits as R-LTBE.

import { Hono } from "hono";
import { rateLimiter } from "hono-rate-limiter";

let app;

function build({ RLTBE_ORIGIN, BURST }) {
  const limiter = (limit, keyGenerator) =>
    rateLimiter({ windowMs: 3_600_000, limit, keyGenerator, standardHeaders: "draft-7" });
  return new Hono()
    .use(limiter(1e9, (context) => context.req.header("cf-connecting-ip")))
    .use(
      "/v1/*",
      limiter(1e9, (context) => context.req.header("x-api-key")),
    )
    .use(limiter(BURST, () => "everyone"))
    .all("*", async ({ req: { raw } }) => {
      const origin = await fetch(RLTBE_ORIGIN + raw.url.slice(raw.url.indexOf("/", 8)), raw);
      return new Response(origin.body, origin);
    });
}

export default {
  fetch(request, env, ctx) {
    // Its store starts a timer, which a Worker may not do at global scope.
    app ??= build(env);
    return app.fetch(request, env, ctx);
  },
};
