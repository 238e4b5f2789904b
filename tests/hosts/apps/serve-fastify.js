import Fastify from "fastify";
import { rateLimit, rateLimitHook } from "rltbe/fastify";
import { BROTLI, call, limits } from "./limits.js";

const user = (request) => request.headers["x-user"];
const only = (rule) => rateLimitHook(limits, { rules: [rule], user });
const decision = async (request) => request.rltbe;

async function reports(app) {
  app.register(rateLimit, { limiter: limits, rules: ["reports"], user });
  app.get("/twice", { preHandler: only("reports") }, decision);
}

Fastify({ http2: Boolean(process.env.HTTP2) })
  .addHook("onRequest", async (_, reply) => void reply.header("x-request-id", "abc"))
  .register(reports, { prefix: "/v1/reports" })
  .get("/v1/ip", { onRequest: only("per-ip") }, decision)
  .post("/v1/login", { onRequest: only("login") }, async (request) => request.body)
  .get("/v1/brotli", { preHandler: only("tokens") }, (_, reply) =>
    reply.headers({ "content-encoding": "br", "content-type": "application/json" }).send(Buffer.from(BROTLI)),
  )
  .get("/v1/call", async (request, reply) => {
    const { status, headers, body } = await call(request.url);
    return reply.code(status).headers(headers).send(body);
  })
  .listen({ host: "127.0.0.1", port: Number(process.env.PORT) });
