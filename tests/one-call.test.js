// Most requests take one call into the Wasm, which calls nothing back and allocates nothing. These tests count, so
// a busy machine cannot disturb them.

import assert from "node:assert/strict";
import { test } from "node:test";
import { remaining, start } from "./support/fleet.js";
import { eventually, serve } from "./support/http.js";
import { bearer, token } from "./support/jwt.js";

const REQUESTS = 20;
const ONE_CALL = { into: REQUESTS, back: 0, allocations: 0 };
const JWT_SECRET = "a secret of at least thirty-two bytes";
/** A line for the log is a call back. */
const SETTINGS = { telemetry: { audit: { allowed: 0, refused: 0 } } };
const THREE_LIMITS = [
  { name: "per-ip", rate: "1000/s" },
  { name: "per-key", match: { path: "/v1/**" }, key: "header:x-api-key", rate: "1000/s" },
  { name: "everyone", key: [], rate: "10000/s" },
];

/** What so many requests take, once their like has been seen. The clock stands still, so no job falls due. */
async function workOf(t, file, request, status = 200) {
  const fleet = await start(t, { ...SETTINGS, ...file }, { build: "trap", counts: true, bindings: { JWT_SECRET } });
  await fleet.statuses(REQUESTS, "/v1/items", request);
  await eventually(async () => {
    const [{ cache, beating }] = await fleet.rig();
    return cache.length > 0 && beating === 0;
  });
  const [{ work: before }] = await fleet.rig();
  const statuses = await fleet.statuses(REQUESTS, "/v1/items", request);
  const [{ work: after }] = await fleet.rig();
  assert.deepEqual(statuses, Array(REQUESTS).fill(status));
  return Object.fromEntries(Object.keys(after).map((name) => [name, after[name] - before[name]]));
}

test("an allowed request takes one call, whoever its client is", async (t) => {
  const request = (turn) => ({
    ip: turn % 2 ? `192.0.2.${turn}` : `2001:db8:${turn}::1`,
    cf: { tlsClientRandom: `connection-${turn}` },
    headers: { "x-api-key": `key-${turn}`, "rltbe-degraded": "forged" },
  });
  assert.deepEqual(await workOf(t, { rules: THREE_LIMITS }, request), ONE_CALL);
});

test("so does each request of a flood", async (t) => {
  assert.deepEqual(await workOf(t, { rules: { name: "api", rate: "1/min" } }, {}, 429), ONE_CALL);
});

test("so does a customer who is remembered", async (t) => {
  const source = await serve(t, (_, response) => response.end('{ "id": "acme", "plan": "pro" }'));
  const customers = { credential: "header:authorization", url: source.url };
  const tiers = [{ name: "pro", match: { customer: { plan: "pro" } }, rate: "1000/s" }];
  const rules = { name: "plan", key: "customer:id", missing: "unauthorized", rate: "1/s", tiers };
  assert.deepEqual(await workOf(t, { customers, rules }, bearer("sk-acme")), ONE_CALL);
});

test("so does a token that has been verified", async (t) => {
  const rules = { name: "user", key: "claim:sub", missing: "unauthorized", rate: "1000/s" };
  const request = bearer(token({ sub: "ada" }, JWT_SECRET));
  assert.deepEqual(await workOf(t, { jwt: { secret: "JWT_SECRET" }, rules }, request), ONE_CALL);
});

test("a request whose body is read takes more of each", async (t) => {
  const rules = { name: "login", key: "body:email", rate: "1000/s" };
  const request = { method: "POST", headers: { "content-type": "application/json" }, body: '{ "email": "a@b.c" }' };
  const work = await workOf(t, { rules }, request);
  for (const name of Object.keys(ONE_CALL)) assert.ok(work[name] > ONE_CALL[name], name);
});

test("a client has one bucket, whether or not its request fits in the mailbox", async (t) => {
  const rules = { name: "session", key: "cookie:id", missing: "reject", rate: "100/min" };
  const fleet = await start(t, rules);
  const left = [];
  for (const length of [0, 16_000, 16_300, 17_000, 40_000, 0]) {
    left.push(remaining(await fleet.send("/", { headers: { cookie: `pad=${"x".repeat(length)}; id=ada` } })));
  }
  assert.deepEqual(left, [99, 98, 97, 96, 95, 94]);
});

test("edits that do not fit in the mailbox are made all the same", async (t) => {
  const fleet = await start(t, { name: "api", rate: "100/min" });
  const headers = Object.fromEntries(Array.from({ length: 60 }, (_, at) => [`rltbe-forged-header-${at}`, "x"]));
  assert.equal(remaining(await fleet.send("/", { headers })), 99);
  const own = Object.keys(fleet.origin.requests[0].headers).filter((name) => name.startsWith("rltbe"));
  assert.deepEqual(own, ["rltbe-client-ip"]);
});

test("each route has its own headers, though there are more routes than wordings are kept", async (t) => {
  const rule = (_, at) => ({ name: `route-${at}`, match: { path: `/${at}` }, rate: `${100 + at}/min` });
  const fleet = await start(t, Array.from({ length: 300 }, rule));
  for (let turn = 0; turn < 600; turn++) {
    const at = (turn * 7) % 300;
    const { headers } = await fleet.send(`/${at}`);
    const left = 100 + at - (turn < 300 ? 1 : 2);
    assert.ok(headers["ratelimit-policy"].startsWith(`"route-${at}";q=${100 + at};`));
    assert.ok(headers.ratelimit.startsWith(`"route-${at}";r=${left};`));
  }
});

test("a line break in what the platform says of a request does not shift its other facts", async (t) => {
  const fleet = await start(t, { name: "api", key: ["country", "header:x-key"], rate: "100/min" });
  const send = (tlsClientRandom) =>
    fleet.send("/", { cf: { country: "DE", tlsClientRandom }, headers: { "x-key": "ada" } }).then(remaining);
  assert.deepEqual([await send("plain"), await send("a\n=FR\n")], [99, 98]);
});
