// Live rules, in real KV.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ADMIN, remaining, start, TOKENS } from "./support/fleet.js";
import { eventually } from "./support/http.js";

const KEPT = { name: "kept", rate: "100/day" };
const file = (...names) => JSON.stringify({ rules: [KEPT, ...names.map((name) => ({ name, rate: "1000/s" }))] });

async function live(t, options) {
  const fleet = await start(t, file("deployed"), { kv: true, bindings: TOKENS, isolates: 2, ...options });
  let clock = 0;
  return Object.assign(fleet, {
    admin: (method, route, body, headers) =>
      fleet.send(`/.rltbe/${route}`, { method, body, headers: { ...ADMIN, ...headers } }),
    kv: () => fleet.miniflare.getKVNamespace("RLTBE_CONFIG", "isolate-0"),
    inForce: async (on = 0) => (await fleet.send("/", { on })).headers.ratelimit.match(/(?<=, ")[^"]+/g).join(),
    /** Lets isolate 1 poll, with a request that no rule counts. */
    async poll() {
      clock += 10;
      await fleet.at(clock);
      await fleet.send("/.rltbe/none", { on: 1 });
    },
  });
}

test("a change holds at once where it is made, spreads after a request, and keeps levels", async (t) => {
  const fleet = await live(t);
  assert.equal(await fleet.inForce(1), "deployed");
  const put = await fleet.admin("PUT", "rules", `\ufeff${file("live")}\r\n`);
  assert.deepEqual(
    [put.status, put.headers["rltbe-source"], await fleet.inForce(0), await fleet.inForce(1)],
    [200, "live rules", "live", "deployed"],
  );
  await fleet.poll();
  await eventually(() => fleet.logged("rules_loaded").filter(({ source }) => source === "live rules").length === 2);
  assert.equal(await fleet.inForce(1), "live");
  assert.equal(remaining(await fleet.send("/", { on: 1 })), 96);
  assert.deepEqual(
    fleet.logged("rules_changed").map(({ action, revision }) => [action, revision]),
    [["put", "1"]],
  );
});

test("bad rules, rules that lack a binding and a stale If-Match store nothing", async (t) => {
  const fleet = await live(t);
  const { etag } = (await fleet.admin("GET", "rules")).headers;
  assert.equal((await fleet.admin("PUT", "rules", file("first"), { "if-match": `W/${etag}` })).status, 200);
  const stored = await (await fleet.kv()).get("rules");
  const refused = [
    [412, /have changed/, file("second"), { "if-match": etag }],
    [400, /line 1, column 37.*did you mean `burst`/, '{"rules": {"name":"x","rate":"1/s", "brust":1}}'],
    [400, /RLTBE_LEDGER/, JSON.stringify({ rules: { ...KEPT, mode: "exact" } })],
    [400, /it is empty/, ""],
    [400, /nested more than 32/, `{"rules":[],"exempt":${'{"not":'.repeat(5000)}{}${"}".repeat(5000)}}`],
    [400, /not UTF-8/, Buffer.from([0xff])],
    [413, /1024 KiB/, " ".repeat(2 ** 20 + 1)],
  ];
  for (const [status, detail, body, headers] of refused) {
    const { json } = await fleet.admin("PUT", "rules", body, headers);
    assert.equal(json.status, status, json.detail);
    assert.match(json.detail, detail);
  }
  assert.deepEqual([await (await fleet.kv()).get("rules"), await fleet.inForce()], [stored, "first"]);
});

test("rollback returns to the rules before, and DELETE to the deployed ones", async (t) => {
  const fleet = await live(t);
  assert.equal((await fleet.admin("POST", "rollback")).status, 409);
  const steps = [
    ["PUT", "rules", file("a")],
    ["POST", "rollback"],
    ["POST", "rollback?to=1"],
    ["PUT", "rules", file("b")],
    ["POST", "rollback"],
    ["DELETE", "rules"],
  ];
  const seen = [];
  for (const step of steps) {
    await fleet.admin(...step);
    seen.push(await fleet.inForce());
  }
  assert.deepEqual(seen, ["a", "deployed", "a", "b", "a", "deployed"]);
});

test("the deploy shorthand sets the rule default, and keeps the others", async (t) => {
  const fleet = await live(t);
  await fleet.admin("POST", "deploy", "limit=5");
  const { json } = await fleet.admin("POST", "deploy", "limit=100;burst=2\n");
  assert.deepEqual([json.rules.length, json.rules.at(-1)], [3, { name: "default", rate: "100/s", burst: 2 }]);
  assert.deepEqual(await fleet.statuses(3), [200, 200, 429]);
  for (const body of ["", "burst=2", "limit=0", "limit=1;rate=2", 'limit=1"'])
    assert.equal((await fleet.admin("POST", "deploy", body)).status, 400, body);
});

test("format 1 is read; anything else in KV, or no KV at all, leaves the last good rules", async (t) => {
  const fleet = await live(t);
  const kv = await fleet.kv();
  await kv.put("rules", JSON.stringify({ format: 1, revision: 7, rules: file("stored"), previous: null }));
  await fleet.poll();
  await eventually(async () => (await fleet.inForce(1)) === "stored");

  const faults = [
    () => kv.put("rules", "{ broken"),
    () => kv.put("rules", JSON.stringify({ format: 1, revision: 8, rules: "{}", previous: null })),
    () => kv.put("rules", JSON.stringify({ format: 2, revision: 9, rules: file("future"), previous: null })),
    () => fleet.rig({ broken: { kv: "error" } }),
  ];
  for (const [at, fault] of faults.entries()) {
    await fault();
    await fleet.poll();
    await eventually(() => fleet.logged("live_rules_unreadable").length + fleet.logged("rules_refused").length > at);
    assert.equal(await fleet.inForce(1), "stored");
  }
  assert.equal((await fleet.admin("PUT", "rules", file("x"))).status, 503);
  await fleet.rig({ broken: {} });
  assert.equal((await fleet.admin("PUT", "rules", file("x"))).status, 409, "a later format is left as it is");
  await kv.put("rules", "{ broken");
  assert.equal((await fleet.admin("PUT", "rules", file("mended"))).status, 200);
});

test("without KV the rules can be read, and a change says what is missing", async (t) => {
  const fleet = await live(t, { kv: undefined });
  assert.equal((await fleet.admin("GET", "rules")).text, file("deployed"));
  assert.match((await fleet.admin("POST", "deploy", "limit=1")).json.detail, /RLTBE_CONFIG/);
});
