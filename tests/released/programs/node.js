// A Node program that uses each of the package's exports for Node, and prints what it sees.

import { once } from "node:events";
import express from "express";
import { limiter } from "rltbe";
import { viewerRequest } from "rltbe/lambda-edge";
import { rateLimit } from "rltbe/node";

const seen = {};
const app = express()
  .use(rateLimit("rules: [{ name: per-ip, rate: 2/min }]"))
  .get("/", (_, response) => response.send("Hello"));
const server = app.listen(0, "127.0.0.1");
await once(server, "listening");
seen.express = [];
for (let turn = 0; turn < 3; turn++) {
  const { status, headers } = await fetch(`http://127.0.0.1:${server.address().port}/`);
  seen.express.push(`${status} ${headers.get("x-ratelimit-remaining")}`);
}
server.close().closeAllConnections();

const limits = limiter({ rules: [{ name: "tokens", key: "user", rate: "5000/min" }] });
const ask = () => limits.check({ endpoint: "/summarise", user_id: "ada", cost: 2000 });
await (await ask()).settle(4500);
const { allowed, violated } = await ask();
seen.check = { allowed, violated };

const handler = viewerRequest({ rules: [{ name: "edge", rate: "1/min", mode: "estimated" }] });
const request = { clientIp: "192.0.2.1", method: "GET", uri: "/", querystring: "", headers: {} };
const event = { Records: [{ cf: { request } }] };
seen.lambda = [(await handler(event)).uri, (await handler(event)).status];

console.log(`seen: ${JSON.stringify(seen)}`);
