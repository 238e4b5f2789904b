import { Hono } from "hono";
import { rateLimit } from "rltbe/hono";
import { BROTLI, call, limits } from "./limits.js";

const user = (c) => c.req.header("x-user");
const decision = (c) => c.json(c.get("rltbe"));

/** `address` is for a host that does not say who has connected. */
export const makeApp = (address, prefix = "") =>
  new Hono()
    .basePath(`${prefix}/v1`)
    .use(async (c, next) => {
      c.header("x-request-id", "abc");
      await next();
    })
    .use("/reports/*", rateLimit(limits, { rules: ["reports"], user }))
    .get("/reports/twice", rateLimit(limits, { rules: ["reports"], user: async (c) => user(c) }), decision)
    .get("/ip", rateLimit(limits, { rules: ["per-ip"], address }), decision)
    .post("/login", rateLimit(limits, { rules: ["login"] }), async (c) => c.json(await c.req.json()))
    .get("/brotli", rateLimit(limits, { rules: ["tokens"], user }), (c) =>
      c.body(BROTLI, 200, { "content-encoding": "br", "content-type": "application/json" }),
    )
    .get("/call", async (c) => {
      const { status, headers, body } = await call(c.req.url);
      return c.json(body, status, headers);
    });
