import express from "express";
import { rateLimit } from "rltbe/node";
import { BROTLI, call, limits } from "./limits.js";

const user = (request) => request.headers["x-user"];
const decision = (request, response) => response.json(request.rltbe);

const v1 = express
  .Router()
  .use((_, response, next) => {
    response.set("x-request-id", "abc");
    next();
  })
  .use("/reports", rateLimit(limits, { rules: ["reports"], user }))
  .get("/reports/twice", rateLimit(limits, { rules: ["reports"], user: async (request) => user(request) }), decision)
  .get("/ip", rateLimit(limits, { rules: ["per-ip"] }), decision)
  .post("/login", rateLimit(limits, { rules: ["login"] }), express.json(), (request, response) =>
    response.json(request.body),
  )
  .get("/brotli", rateLimit(limits, { rules: ["tokens"], user }), (_, response) =>
    response.set({ "content-encoding": "br", "content-type": "application/json" }).end(BROTLI),
  )
  .get("/call", async (request, response) => {
    const { status, headers, body } = await call(request.url);
    response.status(status).set(headers).json(body);
  });

express().use("/v1", v1).listen(Number(process.env.PORT), "127.0.0.1");
