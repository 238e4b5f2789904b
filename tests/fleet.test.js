// The estimate and the head count, on real isolates.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ADMIN, count, start, TOKENS, times } from "./support/fleet.js";
import { eventually } from "./support/http.js";

const rules = (isolates) => ({ fleet: { isolates, hints: false }, rules: { name: "api", rate: "10/s", burst: 20 } });
const estimate = async (fleet, on) =>
  Number(
    (await fleet.send("/.rltbe/metrics", { on, headers: ADMIN })).text.match(/^rltbe_estimated_isolates\S* (.*)/m)[1],
  );

/** Sends `perSecond` requests in each of `secs` seconds, and returns how many passed in the last ten. */
async function drive(fleet, { from = 0, secs, perSecond, place, ticks = 1 }) {
  let admitted = 0;
  for (let second = from; second < from + secs; second++) {
    for (let tick = 0; tick < ticks; tick++) {
      await fleet.at(second + tick / ticks);
      const first = (second + tick / ticks) * perSecond;
      const responses = await times(perSecond / ticks, (at) => fleet.send("/", place(first + at)));
      if (second >= from + secs - 10) admitted += count(responses.map(({ status }) => status));
      // On a busy machine the clock would otherwise run on for seconds in the middle of a beat.
      await eventually(async () => (await fleet.rig()).every(({ beating }) => beating === 0));
    }
  }
  return admitted;
}
const spray = (isolates) => (turn) => ({ on: turn % isolates, cf: { tlsClientRandom: `connection-${turn}` } });

test("16 isolates hold a spray near the limit, and leave one connection all of it", async (t) => {
  const fleet = await start(t, rules(16), { isolates: 16 });
  const sprayed = await drive(fleet, { secs: 25, perSecond: 96, place: spray(16) });
  assert.ok(sprayed >= 90 && sprayed <= 140, `${sprayed} in ten seconds, of a limit of 100`);
  const place = () => ({ ip: "198.51.100.1", cf: { tlsClientRandom: "one" } });
  assert.equal(await drive(fleet, { from: 25, secs: 15, perSecond: 10, place }), 100);
  assert.deepEqual(
    (await fleet.rig()).flatMap((calls) => calls.cache),
    [],
  );
});

test("the head count finds the fleet, holds nothing of a client, and follows it down", async (t) => {
  const fleet = await start(t, rules("auto"), { isolates: 8, bindings: TOKENS });
  const sprayed = await drive(fleet, { secs: 30, perSecond: 64, place: spray(8), ticks: 8 });
  assert.ok(sprayed >= 90 && sprayed <= 150, `${sprayed} in ten seconds, of a limit of 100`);

  // Writes race, so any one view of the fleet may lack an isolate.
  let from = 30;
  const { url, text } = await eventually(async () => {
    await drive(fleet, { from: from++, secs: 1, perSecond: 64, place: spray(8), ticks: 8 });
    const written = (await fleet.rig())[0].cache.at(-1);
    return JSON.parse(written.text).length === 8 && (await estimate(fleet, 3)) > 6.5 && written;
  });
  assert.deepEqual(JSON.parse(text).map(Object.keys), Array(8).fill(["id", "load", "at"]));
  for (const method of ["GET", "PUT"]) assert.equal((await fleet.send(new URL(url).pathname, { method })).status, 404);

  await drive(fleet, { from, secs: 2, perSecond: 64, place: spray(1) });
  assert.equal(await estimate(fleet, 0), 1);
});

const HINTED = { rules: { name: "api", rate: "10/s", burst: 20 } };
const pool = (turn) => ({ on: turn % 8, cf: { tlsClientRandom: `connection-${turn % 8}` } });

test("hints hold a pool of eight connections, with no setting or binding, and the entry has nothing in the clear", async (t) => {
  const fleet = await start(t, HINTED, { isolates: 8, bindings: TOKENS });
  const allowed = await drive(fleet, { secs: 30, perSecond: 64, place: pool, ticks: 4 });
  assert.ok(allowed >= 70 && allowed <= 140, `${allowed} in ten seconds, of a limit of 100`);
  const { hints } = JSON.parse((await fleet.rig())[0].cache.at(-1).text).at(-1);
  assert.doesNotMatch(`${hints} ${atob(hints)}`, /192\.0|api/);
  const admin = (route) => fleet.send(`/.rltbe/${route}`, { headers: ADMIN });
  assert.match((await admin("metrics")).text, /^rltbe_hinted_keys\S* 1$/m);
  assert.match((await admin("status")).json.hints, /^Hints are \d\.\d s old; heavy keys: 1$/);
});

for (const fault of ["forgets", "error"]) {
  test(`where the cache ${fault === "error" ? "fails" : "stores nothing"}, N is 1 and the log says so once`, async (t) => {
    const fleet = await start(t, rules("auto"), { isolates: 2, bindings: TOKENS });
    await fleet.rig({ broken: { cache: fault } });
    assert.equal(await drive(fleet, { secs: 30, perSecond: 8, place: spray(2) }), 80);
    assert.equal(await estimate(fleet, 0), 1);
    await eventually(() => fleet.logged("head_count_unavailable").length >= 2);
    assert.equal(fleet.logged("head_count_unavailable").length, 2);
  });
}
