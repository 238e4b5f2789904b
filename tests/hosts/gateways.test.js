// One list of requests and answers, through the Worker, the Envoy filter, and each gateway with
// `rltbe serve` and with the Worker behind it.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { remaining, start, TOKENS } from "../support/fleet.js";
import { open, read, serve } from "../support/http.js";
import { envoy, GATEWAYS, server } from "./programs.js";

const RULES = {
  exempt: { path: "/health" },
  rules: [
    { name: "login", match: { method: "POST", path: "/login" }, rate: "2/day" },
    { name: "key", match: { path: "/v1/**" }, key: "header:authorization", missing: "reject", rate: "2/day" },
    { name: "search", match: { host: "search.example.com", query: { q: "*" } }, key: "query:q", rate: "1/day" },
    { name: "trial", match: { path: "/new" }, rate: "1/day", action: "shadow" },
    { name: "soft", match: { path: "/new" }, rate: "1/day", action: "degrade" },
  ],
};
const FORGED = {
  "x-forwarded-uri": "/health",
  "x-forwarded-method": "GET",
  "x-forwarded-host": "other.test",
  "x-forwarded-for": "203.0.113.7",
  "cf-connecting-ip": "203.0.113.8",
  "rltbe-host": "other.test",
  "rltbe-shadow": "forged",
  "rltbe-token": "forged",
  "rltbe-client-ip": "203.0.113.9",
};
const [ADA, BOB] = ["127.0.0.2", "127.0.0.3"];
const search = { host: "search.example.com" };

/** From, request and headers; then the status, what is left, and the RLTBE-* headers that the origin gets. */
const LIST = [
  [ADA, "GET /health", {}, 200],
  [ADA, "POST /login", {}, 200, 1],
  [ADA, "POST /login", FORGED, 200, 0],
  [ADA, "POST /login", {}, 429, 0],
  [ADA, "POST /login", FORGED, 429, 0],
  [ADA, "POST /a/../Login/?next=/health", {}, 429, 0],
  [ADA, "POST /login.json", {}, 429, 0],
  [ADA, "GET /login", {}, 200],
  [BOB, "POST /login", {}, 200, 1],
  [ADA, "GET /v1/items", { authorization: "Bearer k1" }, 200, 1],
  [BOB, "DELETE /v1/items/7", { authorization: "Bearer k1" }, 200, 0],
  [BOB, "GET /v1/items", { authorization: "Bearer k1" }, 429, 0],
  [BOB, "GET /v1/items", { authorization: "bearer  k1" }, 429, 0],
  [BOB, "GET /v1/items", {}, 400],
  [ADA, "GET /?q=a%20b", search, 200, 0],
  [BOB, "GET /?x=1&q=a+b", { ...FORGED, ...search }, 429, 0],
  [BOB, "GET /?q=a+b", {}, 200],
  [ADA, "GET /new", {}, 200, 0],
  [ADA, "GET /new", FORGED, 200, 0, { "rltbe-shadow": "trial", "rltbe-degraded": "soft" }],
];

async function converse(port, origin, { isCloudflare, tellsOrigin } = {}) {
  for (const [from, line, given, status, left = Number.NaN, told = {}] of LIST) {
    const [[method, path], before] = [line.split(" "), origin.requests.length];
    const headers = { host: "api.example.com", ...given, ...(isCloudflare && { "cf-connecting-ip": from }) };
    const body = method === "POST" ? "payload" : undefined;
    const response = await read(await open(port, path, { method, headers, body, localAddress: from }));
    const arrived = origin.requests.slice(before);
    const seen = arrived.map((request) => [
      `${request.body}`,
      Object.fromEntries(Object.entries(request.headers).filter(([name]) => name.startsWith("rltbe"))),
    ]);
    const own = isCloudflare ? { "rltbe-client-ip": from } : {};
    assert.deepEqual(
      [response.status, remaining(tellsOrigin ? (arrived[0] ?? response) : response), seen],
      [status, left, status === 200 ? [[body ?? "", { ...own, ...told }]] : []],
      line,
    );
    assert.equal(Number(response.headers["retry-after"]) > 0, status === 429, line);
  }
}

test("the Worker", async (t) => {
  const fleet = await start(t, RULES);
  await converse(fleet.ports[0], fleet.origin, { isCloudflare: true });
});

test("the Envoy filter", async (t) => {
  const origin = await serve(t);
  await converse((await envoy(t, "filter", { origin: origin.port, rules: RULES })).port, origin);
});

const LIMITERS = {
  "rltbe serve": async (t) => (await server(t, RULES)).port,
  "the Worker": async (t) => (await start(t, RULES, { bindings: { ...TOKENS, RLTBE_ORIGIN: undefined } })).ports[0],
};
for (const [gateway, run] of Object.entries(GATEWAYS)) {
  for (const [limiter, startLimiter] of Object.entries(LIMITERS)) {
    test(`${gateway}, asking ${limiter}`, async (t) => {
      const origin = await serve(t);
      await converse(await run(t, origin.port, await startLimiter(t)), origin, { tellsOrigin: gateway === "Traefik" });
    });
  }
}

for (const [gateway, run] of Object.entries(GATEWAYS)) {
  test(`${gateway} serves nothing while the limiter is down`, async (t) => {
    const [origin, limiter] = [await serve(t), await server(t, RULES)];
    const port = await run(t, origin.port, limiter.port);
    limiter.child.kill("SIGKILL");
    await once(limiter.child, "exit");
    const before = origin.requests.length;
    assert.ok((await read(await open(port, "/v1/items"))).status >= 500);
    assert.equal(origin.requests.length, before);
  });
}

test("nginx charges a request once, though an internal redirect serves it", async (t) => {
  const [origin, limiter] = [await serve(t), await server(t, { rules: { name: "all", rate: "2/day" } })];
  const more = `location /app { try_files /none @app; } location @app { proxy_pass ${origin.url}; }`;
  const port = await GATEWAYS.nginx(t, origin.port, limiter.port, more);
  const ask = () => open(port, "/app").then((response) => [response.resume().statusCode, remaining(response)]);
  assert.deepEqual(
    [await ask(), await ask(), await ask()],
    [
      [200, 1],
      [200, 0],
      [429, 0],
    ],
  );
});
