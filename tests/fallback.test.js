// What happens when the Wasm traps or cannot start. The build named "trap" has a real trap in it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ADMIN, count, start, TOKENS } from "./support/fleet.js";
import { holding } from "./support/held.js";

const API = { name: "api", rate: "1000/s" };
const strategy = (response) => `${response.status} ${response.headers["x-ratelimit-strategy"]}`;
const trap = (when = "now") => ({ headers: { "rltbe-trap": when } });

test("the shipped build has no trap", async (t) => {
  assert.equal(strategy(await (await start(t, API)).send("/", trap())), "200 R-LTBE-v2.0");
});

for (const when of ["now", "after-reading"]) {
  test(`a trap ${when}: the request is forwarded once with its body, and the Wasm comes back`, async (t) => {
    const fleet = await start(t, API, { build: "trap" });
    const sent = await fleet.send("/", {
      method: "POST",
      body: "payload",
      headers: { "rltbe-trap": when, "rltbe-degraded": "x", cookie: "a=1; rltbe-pass-1=x" },
    });
    assert.equal(strategy(sent), "200 fallback");
    assert.deepEqual(
      fleet.origin.requests.map(({ body, headers }) => [`${body}`, headers["rltbe-degraded"], headers.cookie]),
      [["payload", undefined, "a=1"]],
    );
    assert.equal(strategy(await fleet.send()), "200 fallback");
    assert.equal(strategy(await fleet.send("/.rltbe/metrics")), "503 fallback");
    await fleet.at(1);
    assert.equal(strategy(await fleet.send()), "200 R-LTBE-v2.0");

    await fleet.send("/", trap(when));
    await fleet.at(2);
    assert.equal(strategy(await fleet.send()), "200 fallback", "a second trap earns a longer pause");
    await fleet.at(3);
    assert.equal(strategy(await fleet.send()), "200 R-LTBE-v2.0");
  });
}

for (const [fallback, admitted, last] of [
  [undefined, 100, 429],
  [3, 3, 429],
  ["open", 110, 200],
  ["closed", 0, 503],
]) {
  for (const fault of ["traps", "cannot start"]) {
    test(`fallback ${fallback} admits ${admitted} of 110 while the Wasm ${fault}`, async (t) => {
      const fleet = await start(t, JSON.stringify({ fallback, rules: API }), {
        build: "trap",
        wasmIsBroken: fault !== "traps",
      });
      if (fault === "traps") await fleet.send("/", trap());
      const statuses = await fleet.statuses(110, "/", (turn) => ({ ip: `2001:db8::${turn}` }));
      assert.deepEqual([count(statuses), statuses.at(-1)], [admitted, last]);
      assert.equal(strategy(await fleet.send("/", { ip: "2001:db8:0:1::" })), `${admitted ? 200 : 503} fallback`);
      await fleet.rig({ broken: {} });
      await fleet.at(2);
      assert.equal(strategy(await fleet.send()), "200 R-LTBE-v2.0");
    });
  }
}

test("the origin gets its secret and the client's address, with the Wasm and without", async (t) => {
  const fleet = await start(t, API, { build: "trap", bindings: { RLTBE_ORIGIN_SECRET: "s3" } });
  const forged = {
    "rltbe-origin-secret": "guess",
    "rltbe-client-ip": "203.0.113.9",
    "x-forwarded-host": "evil.example",
  };
  for (const headers of [forged, { ...forged, "rltbe-trap": "now" }]) await fleet.send("/", { headers });
  assert.deepEqual(
    fleet.origin.requests.map(({ headers }) => [
      headers["rltbe-origin-secret"],
      headers["rltbe-client-ip"],
      headers["x-forwarded-host"],
    ]),
    Array(2).fill(["s3", "192.0.2.1", "api.example.com"]),
  );
});

test("a response in flight outlives the instance that admitted it, and does not harm the next", async (t) => {
  const { held, handler, arrived } = holding();
  const fleet = await start(
    t,
    { name: "api", rate: "1000/day", cost: { reserve: 1, settle: "json:used" } },
    { build: "trap", handler },
  );
  const pending = fleet.send("/held");
  await arrived(1);
  await fleet.send("/", trap());
  await fleet.at(1);
  await fleet.send();
  held[0].end('{"used": 900}');
  assert.equal((await pending).text, '{"used": 900}');
  assert.equal((await fleet.send()).headers["x-ratelimit-remaining"], "998");
});

const LOGIN = { name: "login", match: { method: "POST", path: "/login" }, rate: "5/min", mode: "exact" };
const STRICT = {
  exempt: { path: "/v1/health" },
  rules: [
    API,
    LOGIN,
    { name: "bill", match: { path: ["/v1/**", "/users/:id/export", "~^/files/big/\\d+$"] }, quota: "9/day" },
    {
      name: "door",
      match: { any: [{ method: "GET", path: "/me" }] },
      key: "cookie:s",
      missing: "unauthorized",
      rate: "9/s",
    },
    { name: "closed", match: { path: "/admin/**" }, action: "block" },
    { name: "trial", match: { path: "/trial" }, quota: "9/day", action: "shadow" },
    { name: "slow", match: { path: "/slow" }, rate: "5/day" },
  ],
};
const statusesOf = (fleet, lines) =>
  Promise.all(lines.map(async (line) => (await fleet.send(line.split(" ")[1], { method: line.split(" ")[0] })).status));

test("after a trap, whatever a strict rule could match is refused, and every other path stays up", async (t) => {
  const fleet = await start(t, STRICT, { build: "trap", ledger: true });
  await fleet.send("/", trap());
  const logins = [
    "/login",
    "/Login/",
    "/login.json",
    "/%6Cogin",
    "//login",
    "/x/../login",
    "/login;a",
    "/x/..%2Flogin",
  ];
  const others = ["GET /v1", "PUT /v1/items?a", "GET /users/7/export", "GET /files/big/1", "HEAD /me", "GET /admin/x"];
  const refused = [...logins.map((path) => `POST ${path}`), ...others, "GET /v1/health/", "GET /v1/health/../items"];
  assert.deepEqual(await statusesOf(fleet, refused), Array(refused.length).fill(503));
  const plain = ["/", "/login", "/v1/health", "/v10", "/users/7", "/files/a", "/trial", "/slow", "/caf%C3%A9?to=/v1"];
  const served = [...plain.map((path) => `GET ${path}`), "POST /me", "POST /logins"];
  assert.deepEqual(await statusesOf(fleet, served), Array(served.length).fill(200));
});

test("with nothing prepared, the fallback refuses all if the rules have a strict one or cannot be read", async (t) => {
  const cases = [
    ...STRICT.rules.slice(1, 4).map((rule) => [{ rules: [API, rule] }, 503]),
    ["{ rules: ", 503],
    [{ rule: API }, 503],
    [{ rules: STRICT.rules.slice(5) }, 200],
    [{ fallback: "open", rules: LOGIN }, 200],
  ];
  const fleet = await start(t, API, { wasmIsBroken: true });
  for (const [RLTBE_RULES, status] of cases) {
    await fleet.rig({ env: { RLTBE_RULES } });
    assert.equal(strategy(await fleet.send()), `${status} fallback`, JSON.stringify(RLTBE_RULES));
  }
});

test("an isolate whose Wasm cannot start still knows the strict paths of the live rules", async (t) => {
  const fleet = await start(t, API, { build: "trap", ledger: true, kv: true, bindings: TOKENS });
  const body = JSON.stringify({ rules: LOGIN });
  assert.equal((await fleet.send("/.rltbe/rules", { method: "PUT", headers: ADMIN, body })).status, 200);
  const record = await (await fleet.miniflare.getKVNamespace("RLTBE_CONFIG", "ledger")).get("rules");

  const broken = await start(t, API, { wasmIsBroken: true, kv: true });
  await (await broken.miniflare.getKVNamespace("RLTBE_CONFIG", "isolate-0")).put("rules", record);
  assert.deepEqual(await statusesOf(broken, ["POST /login", "GET /"]), [503, 200]);

  // A deploy may have taken the place of the live rules, so the stricter of the two settings holds.
  for (const [fallback, deployed, request] of [
    ["open", LOGIN, "POST /login"],
    ["closed", API, "GET /"],
  ]) {
    const entry = JSON.stringify({ format: 1, revision: 1, rules: JSON.stringify({ fallback, rules: API }) });
    const redeployed = await start(t, deployed, { wasmIsBroken: true, kv: true });
    await (await redeployed.miniflare.getKVNamespace("RLTBE_CONFIG", "isolate-0")).put("rules", entry);
    assert.deepEqual(await statusesOf(redeployed, [request]), [503], fallback);
  }

  const cutOff = await start(t, API, { wasmIsBroken: true, kv: true });
  await cutOff.rig({ broken: { wasm: true, kv: "hang" } });
  assert.equal(strategy(await cutOff.send()), "200 fallback");
});

test("the fallback tells clients apart behind a trusted proxy, and the Workers of other zones", async (t) => {
  const rules = { fallback: 1, trusted_proxies: ["203.0.113.0/24", "2001:db8::/32"], rules: API };
  const fleet = await start(t, rules, { build: "trap" });
  await fleet.send("/", trap());
  const behind = (ip, hops) => ({ ip, headers: { "x-forwarded-for": hops } });
  const zone = (name) => ({ ip: "2a06:98c0:3600::103", headers: { "cf-worker": name } });
  const requests = [
    [behind("203.0.113.1", "forged, 10.0.0.1"), 200],
    [behind("203.0.113.2", "10.0.0.1, 10.0.0.2, 2001:db8::1"), 200],
    [behind("2001:db8::2", "10.0.0.2"), 429],
    [behind("192.0.2.1", "10.0.0.3"), 429],
    [zone("a.example"), 200],
    [zone("b.example"), 200],
    [zone("a.example"), 429],
  ];
  assert.deepEqual(
    await fleet.statuses(requests.length, "/", (turn) => requests[turn][0]),
    requests.map(([, status]) => status),
  );
  assert.equal(fleet.origin.requests[1].headers["rltbe-client-ip"], "10.0.0.1");
});

test("the checks fail while the fallback stands in, and warn once the Wasm is back", async (t) => {
  const fleet = await start(t, API, { build: "trap", bindings: TOKENS });
  async function check() {
    const { status, json } = await fleet.send("/.rltbe/checks", { headers: ADMIN });
    return `${status} ${json.checks.find(({ name }) => name === "fallback").state}`;
  }
  const seen = [await check()];
  await fleet.send("/", trap());
  for (const secs of [0, 1, 320]) {
    await fleet.at(secs);
    seen.push(await check());
  }
  assert.deepEqual(seen, ["200 ok", "503 failed", "200 warning", "200 ok"]);
});

test("the fallback refuses a POST that asks to be the method of a strict rule", async (t) => {
  const rule = {
    name: "delete",
    match: { method: "DELETE" },
    key: "header:x-key",
    missing: "unauthorized",
    rate: "9/s",
  };
  const fleet = await start(t, rule, { build: "trap" });
  await fleet.send();
  await fleet.send("/", trap());
  const post = async (path, headers) => strategy(await fleet.send(path, { method: "POST", headers }));
  assert.deepEqual(
    [await post("/"), await post("/?_method=DELETE"), await post("/", { "x-http-method-override": "DELETE" })],
    ["200 fallback", "503 fallback", "503 fallback"],
  );
});
