// Quotas against the real Durable Object, while it is killed.

import assert from "node:assert/strict";
import { test } from "node:test";
import { connection } from "../bench/client.js";
import { ADMIN, start, TOKENS, times } from "./support/fleet.js";
import { eventually } from "./support/http.js";

const used = async (fleet) =>
  (await fleet.send("/.rltbe/usage?rule=monthly", { headers: ADMIN })).json.usage?.[0]?.used;

/** Offers load on 32 connections until every isolate says that the quota of 10,000 is used up. */
async function overrun(t, more, disturb) {
  const rule = { name: "monthly", quota: "10000/month", ...more };
  const fleet = await start(t, rule, { isolates: 8, ledger: true, realTime: true, bindings: TOKENS });
  await fleet.send("/");
  const [{ object }] = await fleet.ledgerCalls();
  const namespace = await fleet.miniflare.getDurableObjectNamespace("RLTBE_LEDGER", "ledger");
  const kill = () => assert.rejects(namespace.get(namespace.idFromName(object)).fetch("http://ledger/kill"));
  const served = () => fleet.origin.requests.length;
  let unavailable = 0;
  const load = times(32, async (at) => {
    const { send, close } = await connection(fleet.ports[at % 8]);
    for (let status; status !== 429; ) {
      ({ status } = await send());
      unavailable += Number(status === 503);
      if (status === 503) await new Promise((resolve) => setTimeout(resolve, 50));
    }
    close();
  });
  await disturb({ fleet, kill, reaches: (level) => eventually(() => served() >= level, level, 300_000) });
  await load;
  await fleet.rig({ broken: {} });
  // An isolate sends what it owes when it next has a request.
  await eventually(
    async () => {
      await fleet.statuses(8, "/", (on) => ({ on }));
      return served() >= 10_000 && (await used(fleet)) === served();
    },
    "usage equals what was served",
    90_000,
  );
  const { text } = await fleet.send("/.rltbe/metrics", { headers: ADMIN });
  const failed = Number(text.match(/^rltbe_ledger_errors_total (\d+)/m)[1]);
  t.diagnostic(`served ${served()}, with ${unavailable} 503s and ${failed} failed calls to the ledger`);
  assert.ok(failed > 5);
  return { served: served(), unavailable };
}

const fiveKills = async ({ kill, reaches }) => {
  for (const level of [2000, 4000, 6000, 8000, 9700]) await reaches(level).then(kill);
};

test("a ledger that is killed under load fails no request and admits exactly the quota, and usage equals it", async (t) => {
  assert.deepEqual(await overrun(t, {}, fiveKills), { served: 10_000, unavailable: 0 });
});

test("with estimate, such restarts let little or nothing past the quota", async (t) => {
  assert.ok((await overrun(t, { on_ledger_error: "estimate" }, fiveKills)).served <= 10_100);
});

test("with estimate, an outage lets each isolate admit what was left, and usage includes the overshoot", async (t) => {
  const outage = ({ fleet, reaches }) => reaches(9700).then(() => fleet.rig({ broken: { ledger: "error" } }));
  const { served } = await overrun(t, { on_ledger_error: "estimate" }, outage);
  assert.ok(served > 10_000 && served <= 10_000 + 8 * 300);
});
