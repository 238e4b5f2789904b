// No framework: node:http, or node:http2.

import * as http from "node:http";
import * as http2 from "node:http2";
import { text } from "node:stream/consumers";
import { rateLimit } from "rltbe/node";
import { BROTLI, call, limits } from "./limits.js";

const user = (request) => request.headers["x-user"];
const only = (rule) => rateLimit(limits, { rules: [rule], user });
const decision = (request, response) => response.end(JSON.stringify(request.rltbe));

/** By the segment after /v1/: the middleware and the handler, in order. */
const ROUTES = {
  reports: [only("reports"), only("reports"), decision],
  ip: [only("per-ip"), decision],
  login: [only("login"), async (request, response) => response.end(await text(request))],
  brotli: [
    only("tokens"),
    (_, response) =>
      response.writeHead(200, { "content-encoding": "br", "content-type": "application/json" }).end(BROTLI),
  ],
  call: [
    async (request, response) => {
      const { status, headers, body } = await call(request.url);
      response.writeHead(status, headers).end(JSON.stringify(body));
    },
  ],
};

(process.env.HTTP2 ? http2 : http)
  .createServer((request, response) => {
    const run = ([step, ...rest]) => step(request, response, () => run(rest));
    response.setHeader("x-request-id", "abc");
    run(ROUTES[request.url.split(/[/?]/)[2]]);
  })
  .listen(Number(process.env.PORT), "127.0.0.1");
