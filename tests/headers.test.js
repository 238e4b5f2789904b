// What a client sees. The structured headers are read with a parser that is not ours.

import assert from "node:assert/strict";
import { test } from "node:test";
import { parseList } from "structured-headers";
import { addLimits } from "../src/js/headers.js";
import { remaining, start } from "./support/fleet.js";
import shared from "./support/limit-headers.json" with { type: "json" };

const items = (header) => parseList(header).map(([name, parameters]) => [name, Object.fromEntries(parameters)]);
const limitHeaders = ({ headers }) =>
  Object.keys(headers)
    .filter((name) => /ratelimit|retry/.test(name))
    .sort();

test("an allowed request shows the tightest rule, and an item for each", async (t) => {
  const fleet = await start(t, [
    { name: "wide", rate: "1000/min" },
    { name: "api", rate: "100/s", burst: 200 },
    { name: "slow", rate: "0.5/s", burst: 300 },
    { name: "unseen", rate: "1/day", action: "shadow" },
  ]);
  await fleet.statuses(2);
  const { headers } = await fleet.send();
  const legacy = ["limit", "remaining", "reset", "strategy"].map((name) => headers[`x-ratelimit-${name}`]);
  assert.deepEqual(legacy, ["200", "197", "2027-01-15T08:00:01Z", "R-LTBE-v2.0"]);
  assert.deepEqual(items(headers["ratelimit-policy"]), [
    ["wide", { q: 1000, w: 60, "rltbe-burst": 1000 }],
    ["api", { q: 100, w: 1, "rltbe-burst": 200 }],
    ["slow", { q: 1, w: 2, "rltbe-burst": 300 }],
  ]);
  assert.deepEqual(items(headers.ratelimit), [
    ["wide", { r: 997, t: 1 }],
    ["api", { r: 197, t: 1 }],
    ["slow", { r: 297, t: 6 }],
  ]);
  assert.equal(headers["retry-after"], undefined);
});

test("remaining counts down to zero, and t is then the wait for one token", async (t) => {
  const fleet = await start(t, { name: "api", rate: "1/10s", burst: 4 });
  const seen = [];
  for (let turn = 0; turn < 6; turn++) {
    const got = await fleet.send();
    seen.push([got.status, remaining(got), items(got.headers.ratelimit)[0][1].t]);
  }
  assert.deepEqual(seen, [
    [200, 3, 10],
    [200, 2, 20],
    [200, 1, 30],
    [200, 0, 10],
    [429, 0, 10],
    [429, 0, 10],
  ]);
});

test("a refusal is a problem document with the longest wait, and waiting it is enough", async (t) => {
  const fleet = await start(t, [
    { name: "short", rate: "5/s", burst: 1 },
    { name: "long", rate: "1/7s", status: 503 },
    { name: "roomy", rate: "9/s" },
  ]);
  await fleet.send();
  await fleet.at(0.05);
  const { status, headers, json } = await fleet.send();
  assert.deepEqual(
    [status, headers["retry-after"], headers["content-type"], headers["cache-control"]],
    [503, "7", "application/problem+json", "no-store"],
  );
  assert.deepEqual(items(headers.ratelimit), [
    ["short", { r: 0, t: 1 }],
    ["long", { r: 0, t: 7 }],
    ["roomy", { r: 8, t: 1 }],
  ]);
  assert.deepEqual(json, {
    type: "https://iana.org/assignments/http-problem-types#quota-exceeded",
    title: "Quota Exceeded",
    status: 503,
    detail: 'The limit "long" allows 1 at once, then 1 every 7 seconds. Retry in 7 seconds.',
    "violated-policies": ["short", "long"],
  });
  assert.equal(fleet.origin.requests.length, 1);
  await fleet.at(7.05);
  assert.equal((await fleet.send()).status, 200);
});

test("Retry-After is never 0", async (t) => {
  const fleet = await start(t, { name: "api", rate: "5/s", burst: 1 });
  await fleet.send();
  await fleet.at(0.05);
  assert.equal((await fleet.send()).headers["retry-after"], "1");
});

test("the reset has three forms, each rounded up, and each family can be switched off", async (t) => {
  const fleet = await start(t, []);
  const send = async (headers) => {
    await fleet.rig({
      env: { RLTBE_RULES: { headers, rules: { name: Object.entries(headers)[0].join("-"), rate: "1/29.2s" } } },
    });
    return fleet.send();
  };
  for (const [reset, value] of Object.entries({
    seconds: "30",
    epoch: "1800000030",
    iso8601: "2027-01-15T08:00:30Z",
  })) {
    assert.equal((await send({ reset })).headers["x-ratelimit-reset"], value);
  }
  assert.deepEqual(limitHeaders(await send({ legacy: false })), ["ratelimit", "ratelimit-policy"]);
  assert.deepEqual(
    limitHeaders(await send({ ietf: false })),
    ["limit", "remaining", "reset", "strategy"].map((name) => `x-ratelimit-${name}`),
  );
  assert.deepEqual(limitHeaders(await send({ ietf: false, legacy: false })), ["retry-after"]);
});

test("the origin's own items are kept, and its X-RateLimit-* if they are tighter", async (t) => {
  const handler = ({ url }, response) =>
    response
      .writeHead(200, { ratelimit: '"db";r=3;t=9', "x-ratelimit-limit": 70, "x-ratelimit-remaining": url.slice(1) })
      .end();
  const fleet = await start(t, { name: "api", rate: "10/s" }, { handler });
  const [tighter, looser] = [await fleet.send("/3"), await fleet.send("/60")];
  assert.deepEqual(items(tighter.headers.ratelimit), [
    ["db", { r: 3, t: 9 }],
    ["api", { r: 9, t: 1 }],
  ]);
  assert.deepEqual([tighter.headers["x-ratelimit-limit"], remaining(tighter)], ["70", 3]);
  assert.deepEqual([looser.headers["x-ratelimit-limit"], remaining(looser)], ["10", 8]);
});

test("a response from a cache shows only the limiter's figures", async (t) => {
  const handler = ({ url }, response) =>
    response.writeHead(200, { age: url.slice(1), ratelimit: '"db";r=0;t=9', "x-ratelimit-remaining": 0 }).end();
  const fleet = await start(t, { name: "api", rate: "10/s" }, { handler });
  const [cached, fresh] = [await fleet.send("/300"), await fleet.send("/0")];
  assert.deepEqual([remaining(cached), items(cached.headers.ratelimit)], [9, [["api", { r: 9, t: 1 }]]]);
  assert.equal(remaining(fresh), 0);
});

test("only a listed origin may read a refusal", async (t) => {
  const fleet = await start(t, { cors: { origins: "https://*.example.com" }, rules: { name: "api", rate: "1/h" } });
  await fleet.send();
  const { headers } = await fleet.send("/", { headers: { origin: "https://app.example.com" } });
  assert.deepEqual([headers["access-control-allow-origin"], headers.vary], ["https://app.example.com", "Origin"]);
  assert.match(headers["access-control-expose-headers"], /X-RateLimit-Remaining.*RateLimit-Policy.*Retry-After/);
  const other = await fleet.send("/", { headers: { origin: "https://app.example.com.evil.test" } });
  assert.deepEqual(
    [other.status, other.headers["access-control-allow-origin"], other.headers.vary],
    [429, undefined, "Origin"],
  );
});

test("preflights are charged to their own limit, unless a rule names OPTIONS or they have a body", async (t) => {
  const rules = [
    { name: "api", rate: "4/h" },
    { name: "options", match: { method: "OPTIONS", path: "/named" }, rate: "1/h" },
  ];
  const fleet = await start(t, { cors: { preflight_rate: "7/h" }, rules });
  const preflight = {
    method: "OPTIONS",
    headers: { origin: "https://a.example", "access-control-request-method": "POST" },
  };
  const pairs = await fleet.statuses(10, "/", (turn) => (turn % 2 ? { method: "POST" } : preflight));
  assert.deepEqual(pairs, [...Array(9).fill(200), 429]);
  const withBody = await fleet.send("/", {
    ...preflight,
    headers: { ...preflight.headers, "content-length": 1 },
    body: "x",
  });
  assert.deepEqual(withBody.json["violated-policies"], ["api"]);
  assert.deepEqual(await fleet.statuses(2, "/named", preflight), [200, 429]);
  assert.deepEqual(await fleet.statuses(2, "/", preflight), [200, 429]);
});

test("limit headers join a response as the shared cases say", () => {
  const limits = Object.entries(shared.ours).flat();
  for (const { name, origin, wanted, isAuthorized, mayBeAnyone } of shared.cases) {
    const headers = new Headers(origin);
    addLimits(headers, { limits, isAuthorized, mayBeAnyone });
    const got = Object.fromEntries(Object.keys(wanted).map((header) => [header, headers.get(header)]));
    assert.deepEqual(got, wanted, name);
  }
});
