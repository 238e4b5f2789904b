// A Worker that uses each of the package's exports for Workers.

import { Hono } from "hono";
import { limiter, proxy } from "rltbe";
import { rateLimit } from "rltbe/hono";

export { Ledger, LimiterService } from "rltbe";

const work = limiter(
  { name: "work", rules: [{ name: "tokens", key: "customer:id", quota: "5000/month" }] },
  { customer: (request) => ({ id: request.headers.get("x-api-key") }) },
);
const front = proxy({ name: "front", rules: [{ name: "per-ip", rate: "2/min" }] });
const app = new Hono()
  .use(rateLimit({ name: "app", rules: [{ name: "per-ip", rate: "1/min" }] }))
  .get("/app", (c) => c.text("Hello"));

export default {
  async fetch(request, env, ctx) {
    const { pathname } = new URL(request.url);
    if (pathname === "/app") return app.fetch(request, env, ctx);
    if (pathname === "/own") return work.fetch(request, env, ctx, () => new Response("Hello"));
    if (pathname !== "/summarise") return front.fetch(request, env, ctx);
    const decision = await work.check({ endpoint: "/summarise", customer: { id: "ada" }, cost: 2000 }, env, ctx);
    if (decision.allowed) await decision.settle(2400);
    return Response.json({ allowed: decision.allowed, remaining: decision.remaining, violated: decision.violated });
  },
};
