// Synced and exact rules, against the real Durable Object.

import assert from "node:assert/strict";
import { test } from "node:test";
import { scratch } from "./support/daemon.js";
import { count, remaining, start, times } from "./support/fleet.js";
import { eventually } from "./support/http.js";

const exact = (more) => ({ name: "exact", key: "header:x-key", rate: "5/day", mode: "exact", ...more });
const storage = async (fleet) => {
  const [{ object }] = await fleet.ledgerCalls();
  return { object, exec: (statement) => fleet.sql(object, statement) };
};

test("exact: 40 parallel requests over 8 isolates admit 5", async (t) => {
  const fleet = await start(t, exact(), { isolates: 8, ledger: true });
  const responses = await times(40, (at) => fleet.send("/", { on: at % 8 }));
  assert.deepEqual(
    responses
      .filter(({ status }) => status === 200)
      .map(remaining)
      .sort(),
    [0, 1, 2, 3, 4],
  );
  assert.deepEqual(new Set(responses.map(({ headers }) => headers["retry-after"])), new Set([undefined, "17280"]));
});

test("exact: a key known to be spent is refused without a call, until it has a token again", async (t) => {
  const fleet = await start(t, exact({ rate: "1/5s", burst: 2 }), { isolates: 2, ledger: true });
  await fleet.statuses(2, "/", { on: 1 });
  assert.equal(count(await fleet.statuses(20)), 0);
  assert.equal((await fleet.ledgerCalls()).length, 3);
  await fleet.at(5);
  assert.deepEqual(await fleet.statuses(2), [200, 429]);
});

test("exact: levels outlive a restart, and a day admits at most burst + count", async (t) => {
  const resourcePersistencePath = scratch();
  const options = { ledger: true, shared: { resourcePersistencePath } };
  const before = await start(t, exact(), options);
  assert.equal(count(await before.statuses(4)), 4);
  await before.stop();
  const after = await start(t, exact(), options);
  assert.deepEqual(await after.statuses(2), [200, 429]);
  let later = 0;
  for (let hour = 1; hour <= 24; hour++) {
    await after.at(hour * 3600);
    later += count(await after.statuses(2));
  }
  assert.equal(later, 5);
});

test("keys are sharded, and never reach a ledger in the clear", async (t) => {
  const fleet = await start(t, exact(), { ledger: true });
  await fleet.statuses(40, "/", (turn) => ({ headers: { "x-key": `customer-${turn}` } }));
  const calls = await fleet.ledgerCalls();
  assert.ok(new Set(calls.map(({ object }) => object)).size > 8);
  assert.doesNotMatch(JSON.stringify(calls), /customer|192\.0/);
});

test("format 2: the stored key and row are what a later release must go on reading", async (t) => {
  const fleet = await start(t, exact(), { ledger: true });
  await fleet.send("/", { headers: { "x-key": "customer" } });
  const sql = await storage(fleet);
  assert.deepEqual(await sql.exec("SELECT * FROM format"), [{ version: 2 }]);
  assert.deepEqual(await sql.exec("SELECT * FROM levels"), [
    { sweep_at: 1800028800000, key: "6b48324f59c6b4bb", level: 4, at: 1800000000000, burst: 5, reset: 0, doubt: null },
  ]);
  assert.equal((await fleet.ledgerCalls())[0].object, "keys-11");

  await sql.exec("UPDATE format SET version = 3");
  await fleet.miniflare.unsafeEvictDurableObject("ledger", "Ledger", { name: "keys-11" });
  await fleet.send("/", { headers: { "x-key": "customer" } });
  assert.match((await eventually(() => fleet.logged("ledger_error")[0])).message, /later release/);
  assert.deepEqual(await sql.exec("SELECT level FROM levels"), [{ level: 4 }]);
});

test("a key is removed by the alarm that it sets, once its bucket is full", async (t) => {
  const fleet = await start(t, exact({ rate: "5/s" }), { ledger: true });
  await fleet.send();
  const sql = await storage(fleet);
  const alarm = await fleet.ring(sql.object);
  assert.equal((await sql.exec("SELECT * FROM levels")).length, 1);
  assert.ok(alarm > Date.now() && alarm <= Date.now() + 2 * 3_600_000);
  await fleet.at(2 * 3600);
  await fleet.ring(sql.object);
  assert.deepEqual(await sql.exec("SELECT * FROM levels"), []);
});

test("all or nothing holds across modes", async (t) => {
  const wide = (mode) => ({ name: `all-${mode}`, key: [], rate: "10/day", mode });
  const fleet = await start(t, [exact({ rate: "1/day" }), ...["estimated", "synced", "exact"].map(wide)], {
    isolates: 2,
    ledger: true,
  });
  await fleet.send("/", { on: 1, headers: { "x-key": "a" } });
  const refused = await fleet.send("/", { headers: { "x-key": "a" } });
  assert.deepEqual(refused.json["violated-policies"], ["exact"]);
  const left = async () => (await fleet.send("/.rltbe/budget")).json.budgets.map((budget) => budget.remaining);
  await eventually(async () => (await fleet.ledgerCalls()).some(({ body }) => /"undo"|"cost":-1/.test(body)));
  assert.deepEqual(await left(), [1, 10, 10, 9]);
});

test("exact rules that share a bucket are charged once", async (t) => {
  const fleet = await start(
    t,
    [exact({ bucket: "b" }), exact({ name: "tight", match: { path: "/tight" }, bucket: "b", burst: 2 })],
    { ledger: true, isolates: 2 },
  );
  assert.deepEqual(await fleet.statuses(3, "/tight", (turn) => ({ on: turn % 2 })), [200, 200, 429]);
  assert.deepEqual(await fleet.statuses(4, "/", (turn) => ({ on: turn % 2 })), [200, 200, 200, 429]);
});

test("synced: spending spread thinly over isolates is counted, and refusals cost no report", async (t) => {
  const fleet = await start(
    t,
    { name: "synced", rate: "1/day", burst: 40, mode: "synced" },
    { isolates: 8, ledger: true },
  );
  const admitted = count(await fleet.statuses(320, "/", (turn) => ({ on: turn % 8 })));
  assert.ok(admitted >= 40 && admitted <= 120, `${admitted} of the 320 that a bucket per isolate admits`);
  const calls = (await fleet.ledgerCalls()).length;
  assert.equal(count(await fleet.statuses(40, "/", (turn) => ({ on: turn % 8 }))), 0);
  assert.equal((await fleet.ledgerCalls()).length, calls);
});

test("synced: no request waits for a ledger that hangs", async (t) => {
  const fleet = await start(t, { name: "synced", rate: "1/day", burst: 5, mode: "synced" }, { ledger: true });
  await fleet.rig({ broken: { ledger: "hang" } });
  assert.equal((await fleet.send()).status, 200);
  assert.deepEqual([(await fleet.ledgerCalls()).length, fleet.logged("ledger_error")], [1, []]);
});

const WITHOUT_LEDGER = { estimate: [5, 429, 5], allow: [30, 200, 0], refuse: [0, 503, 0] };
for (const [on_ledger_error, [admitted, last, owed]] of Object.entries(WITHOUT_LEDGER)) {
  test(`a failing ledger is left alone, and the rule does "${on_ledger_error}" until it is back`, async (t) => {
    const fleet = await start(t, exact({ on_ledger_error, rate: "5/min" }), { ledger: true });
    await fleet.rig({ broken: { ledger: "error" } });
    const statuses = await fleet.statuses(30);
    const calls = (await fleet.ledgerCalls()).map((call) => call.body);
    const questions = calls.filter((body) => body.includes('"ask"'));
    assert.deepEqual([count(statuses), statuses.at(-1)], [admitted, last]);
    const different = new Set(questions).size;
    assert.ok(different >= 1 && different <= 3 && questions.length <= 3 * different, `${questions.length} questions`);
    assert.ok(calls.length <= 27, `${calls.length} calls, with those that try to take the questions back`);
    await fleet.rig({ broken: {} });
    await fleet.at(60);
    assert.equal((await fleet.send()).status, 200);
    const ledger = await storage(fleet);
    await eventually(async () => (await ledger.exec("SELECT level FROM levels"))[0].level === 4 - owed);
    await fleet.at(180);
    assert.deepEqual(await fleet.statuses(6), [200, 200, 200, 200, 200, 429]);
  });
}

test("a ledger that hangs is given up on", async (t) => {
  const fleet = await start(t, exact({ on_ledger_error: "refuse" }), { ledger: true });
  await fleet.rig({ broken: { ledger: "hang" } });
  const { status, headers } = await fleet.send();
  assert.deepEqual([status, headers["retry-after"]], [503, "1"]);
  assert.match((await eventually(() => fleet.logged("ledger_error")[0])).message, /no answer within 2000 ms/);
});

test("a rule without its bindings names them, in its 503 and in the log", async (t) => {
  const fleet = await start(t, exact());
  const { status, json } = await fleet.send();
  assert.equal(status, 503);
  const { message } = await eventually(() => fleet.logged("binding_missing")[0]);
  for (const text of [json.detail, message]) assert.match(text, /"exact".*bind RLTBE_LEDGER.*set RLTBE_SECRET/);
});

test("exact: good logins count for nothing, though the ledger answers too late", async (t) => {
  const fleet = await start(t, exact({ count: { status: 401 }, on_ledger_error: "estimate" }), {
    isolates: 2,
    ledger: true,
  });
  await fleet.rig({ broken: { ledger: "late" } });
  const logins = (times) => fleet.statuses(times, "/", (turn) => ({ on: turn % 2 }));
  assert.deepEqual(await logins(6), Array(6).fill(200));
  await fleet.rig({ broken: {} });
  await fleet.at(60);
  assert.deepEqual(await logins(2), [200, 200]);
  const ledger = await storage(fleet);
  await eventually(async () => (await ledger.exec("SELECT level FROM levels"))[0].level === 5);
});

test("the ledger is asked for where the variables say, and not again once it is overloaded", async (t) => {
  const bindings = { RLTBE_LEDGER_LOCATION: "weur", RLTBE_LEDGER_JURISDICTION: "eu" };
  const fleet = await start(t, exact({ on_ledger_error: "refuse" }), { ledger: true, bindings });
  assert.equal((await fleet.send("/")).status, 200);
  await fleet.rig({ broken: { ledger: "overloaded" } });
  assert.deepEqual(await fleet.statuses(3), [503, 503, 503]);
  const places = (await fleet.ledgerCalls()).map((call) => `${call.jurisdiction} ${call.locationHint}`);
  assert.deepEqual(places, ["eu weur", "eu weur"]);
});
