// Keys, matching and changes of rules, in the built Worker.

import assert from "node:assert/strict";
import { test } from "node:test";
import { count, remaining, start } from "./support/fleet.js";
import { eventually } from "./support/http.js";

const each = (fleet, requests, path = "/") => fleet.statuses(requests.length, path, (turn) => requests[turn]);
const forwardedFor = (list, ip) =>
  list.map((value) => ({ ip, headers: { "x-forwarded-for": value, "true-client-ip": value } }));

test("X-Forwarded-For counts only from a trusted proxy, and only its right end", async (t) => {
  const fleet = await start(t, { trusted_proxies: "203.0.113.0/24", rules: { name: "ip", rate: "2/h" } });
  assert.deepEqual(await each(fleet, forwardedFor(["10.0.0.1", "10.0.0.2", "10.0.0.3"], "192.0.2.1")), [200, 200, 429]);
  const hops = ["198.51.100.4:50001", "10.9.9.9, 198.51.100.4:50002", "198.51.100.4, 203.0.113.9", "198.51.100.5"];
  assert.deepEqual(await each(fleet, forwardedFor(hops, "203.0.113.1")), [200, 200, 429, 200]);
});

test("one client has one bucket however its address is spelt", async (t) => {
  const fleet = await start(t, { name: "ip", rate: "2/h" });
  const from = (...addresses) =>
    each(
      fleet,
      addresses.map((ip) => ({ ip })),
    );
  assert.deepEqual(
    await from("2001:db8::1", "2001:DB8:0:0:ffff::2", "2001:db8::3", "2001:db8:0:1::1"),
    [200, 200, 429, 200],
  );
  assert.deepEqual(
    await from("::ffff:192.0.2.1", "192.0.2.1", "::ffff:192.0.2.1", "::ffff:192.0.2.2"),
    [200, 200, 429, 200],
  );
  assert.deepEqual(await from(null, "nonsense", null), [200, 200, 429]);
  assert.equal(
    (await fleet.send("/", { ip: "240.1.2.3", headers: { "cf-connecting-ipv6": "2001:db8::9" } })).status,
    429,
  );
});

test("made-up credentials do not get past the limit on their address", async (t) => {
  const fleet = await start(t, [
    { name: "key", key: "header:x-api-key", rate: "3/h" },
    { name: "ip", rate: "10/h" },
  ]);
  assert.equal(count(await fleet.statuses(30, "/", (turn) => ({ headers: { "x-api-key": `k${turn}` } }))), 10);
});

test("every spelling of a path is limited, and only the plain one is exempt", async (t) => {
  const fleet = await start(t, {
    exempt: { path: "/auth/open/**" },
    rules: { name: "login", match: { path: "/auth/**" }, rate: "1/h" },
  });
  await fleet.send("/auth/login");
  const spellings = [
    "//auth/login",
    "/x/../auth/login",
    "/AUTH/Login/",
    "/%61uth%2flogin",
    "/auth\\login",
    "/auth/open/../login",
    "/auth/open/%2e%2e/login",
  ];
  for (const path of spellings) assert.equal((await fleet.send(path)).status, 429, path);
  const exempt = await fleet.send("/auth/open/x");
  assert.deepEqual([exempt.status, exempt.headers.ratelimit], [200, undefined]);
});

test("a request refused by one rule is charged to none", async (t) => {
  const fleet = await start(t, [
    { name: "user", key: "header:x-user", rate: "2/h" },
    { name: "team", key: [], rate: "5/h" },
  ]);
  assert.equal(count(await fleet.statuses(6, "/", { headers: { "x-user": "a" } })), 2);
  await fleet.send("/", { headers: { "x-user": "b" } });
  assert.match((await fleet.send("/", { headers: { "x-user": "b" } })).headers.ratelimit, /"user";r=0.*"team";r=1;/);
});

test("a clock that steps back changes no level", async (t) => {
  const fleet = await start(t, { name: "api", rate: "1/s", burst: 5 });
  const left = [];
  for (const secs of [100, 100, 89, 100]) {
    await fleet.at(secs);
    left.push(remaining(await fleet.send()));
  }
  assert.deepEqual(left, [4, 3, 2, 1]);
});

test("a missing or doubled key part is handled as the rule says", async (t) => {
  const rule = (missing) => ({ name: missing, match: { path: `/${missing}` }, key: "query:k", missing, rate: "1/h" });
  const fleet = await start(t, ["ip", "skip", "reject"].map(rule));
  assert.deepEqual(await fleet.statuses(2, "/ip?k="), [200, 429]);
  assert.deepEqual(await fleet.statuses(1, "/ip?k=192.0.2.1"), [200]);
  assert.deepEqual(await fleet.statuses(2, "/skip"), [200, 200]);
  assert.equal((await fleet.send("/reject")).json.detail, "This request needs query parameter k.");
  assert.deepEqual(await fleet.statuses(1, "/skip?k=a&k=b"), [400]);
  assert.deepEqual(await fleet.statuses(2, "/skip?k=a&k=%61"), [200, 429]);
});

test("degrade forwards with a header, and shadow shows nothing", async (t) => {
  const fleet = await start(t, [
    { name: "soft", rate: "1/h", action: "degrade" },
    { name: "trial", rate: "1/h", action: "shadow" },
  ]);
  assert.deepEqual(await fleet.statuses(2), [200, 200]);
  assert.deepEqual(
    fleet.origin.requests.map(({ headers }) => headers["rltbe-degraded"]),
    [undefined, "soft"],
  );
  const { headers } = await fleet.send();
  assert.deepEqual([headers.ratelimit, headers["retry-after"]], ['"soft";r=0;t=3600', undefined]);
});

test("a rule that fails is skipped and logged, and the others still apply", async (t) => {
  const fleet = await start(t, [
    { name: "region", key: "country", rate: "1/h" },
    { name: "ip", rate: "3/h" },
  ]);
  assert.deepEqual(await fleet.statuses(4, "/", { cf: { country: 7 } }), [200, 200, 200, 429]);
  assert.match((await eventually(() => fleet.logged("rule_skipped")[0])).message, /"region".*cf\.country/);
  assert.deepEqual(
    await fleet.statuses(2, "/", (turn) => ({ ip: `198.51.100.${turn}`, cf: { country: "DE" } })),
    [200, 429],
  );
});

test("changed rules take effect at once, and levels survive", async (t) => {
  const rules = (burst, other) => [
    other,
    { name: "key", key: "query:k", rate: "1/h", burst, cost: { header: "x-cost" } },
  ];
  const fleet = await start(t, rules(100, { name: "other", rate: "1000/s" }));
  await fleet.send("/?k=a", { headers: { "x-cost": 100 } });
  await fleet.send("/?k=b", { headers: { "x-cost": 20 } });
  await fleet.rig({
    env: {
      RLTBE_RULES: JSON.stringify({ max_keys: 1000, rules: rules(10, { name: "new", rate: "500/s" }).reverse() }),
    },
  });
  assert.equal((await fleet.send("/?k=a")).status, 429);
  assert.equal(remaining(await fleet.send("/?k=b")), 9);
});

test("bad rules serve nothing, or leave the last good ones, and the log says why", async (t) => {
  const typo = '{"rules": [\n  {"name": "x", "rate": "1/s", "brust": 5}]}';
  const fleet = await start(t, typo, { build: "trap" });
  const { status, json } = await fleet.send();
  assert.deepEqual([status, /brust/.test(json.detail), fleet.origin.requests], [503, true, []]);
  const { message } = await eventually(() => fleet.logged("rules_refused")[0]);
  assert.equal(message, "RLTBE_RULES: line 2, column 32: rules[0].brust: unknown field `brust`; did you mean `burst`?");
  for (const RLTBE_RULES of [{ rules: { name: "good", rate: "9/s" } }, "{"]) {
    await fleet.rig({ env: { RLTBE_RULES } });
    assert.match((await fleet.send()).headers.ratelimit, /"good"/);
  }
  await fleet.rig({ env: { RLTBE_RULES: null } });
  assert.match((await fleet.send()).headers.ratelimit, /"per-ip"/);
  assert.equal((await eventually(() => fleet.logged("rules_loaded")[1])).source, "built-in rules");
  assert.equal(fleet.logged("rules_refused").length, 2);
});
