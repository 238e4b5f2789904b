// `rltbe doctor --probe` on real isolates and the real clock, so nothing else may run beside it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { Agent } from "node:http";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { balance } from "./support/balancer.js";
import { doctor } from "./support/doctor.js";
import { count, RLTBE, start, TOKENS, times } from "./support/fleet.js";
import { open, read } from "./support/http.js";

const [ISOLATES, CONNECTIONS, REQUESTS] = [8, 64, 3000];
const [RATE, BURST] = [10, 20];

async function behindBalancer(t, cache, options) {
  const rule = { name: "api", rate: `${RATE}/s`, burst: BURST };
  const fleet = await start(t, rule, { isolates: ISOLATES, realTime: true, bindings: TOKENS, ...options });
  await fleet.rig({ broken: { cache } });
  return { fleet, url: await balance(t, (connection) => fleet.ports[connection % ISOLATES]) };
}

/** What the real rule gives a flood like the probe's, divided by what an exact bucket would. */
async function realOvershoot(url, { seconds, flood_sent: sent }) {
  const agents = Array.from({ length: CONNECTIONS }, () => new Agent({ keepAlive: true, maxSockets: 1 }));
  const statuses = await times(sent, async (turn) => {
    await sleep((1000 * seconds * turn) / sent);
    const headers = { "cf-connecting-ip": "192.0.2.1" };
    return (await read(await open(new URL(url).port, "/", { headers, agent: agents[turn % CONNECTIONS] }))).status;
  });
  for (const agent of agents) agent.destroy();
  return count(statuses) / (BURST + RATE * seconds);
}

for (const [cache, state, verdict] of [
  [undefined, "works", "holds"],
  ["lags", "late", "loose"],
  ["forgets", "stores_nothing", "loose"],
]) {
  test(`the probe tells a cache that is "${state}", and measures what a real rule gives there`, async (t) => {
    const { fleet, url } = await behindBalancer(t, cache);
    const { status, out, err } = await doctor([url, "--probe", "--requests", `${REQUESTS}`, "--json"]);
    assert.match(err, /^The probe sends 3000 requests/);
    assert.doesNotMatch(out, /127\.0|these-tests/);
    assert.equal(fleet.origin.requests.length, 0);

    const { probe } = JSON.parse(out);
    const real = await realOvershoot(url, probe.trial);
    const simulated = JSON.parse(execFileSync(RLTBE, ["simulate", "--json", ...probe.simulate.split(" ")])).result;
    t.diagnostic(
      `probe ${probe.trial.overshoot}, real ${real.toFixed(2)}, simulated ${simulated.ours.ratio.toFixed(2)}`,
    );
    assert.deepEqual([probe.cache.state, probe.verdict, status], [state, verdict, verdict === "holds" ? 0 : 1], out);
    assert.equal(probe.mode, verdict === "holds" ? null : "synced");
    assert.deepEqual(
      [probe.requests, probe.fleet.isolates_reached, probe.fleet.connections_stick, probe.trial.good_refused],
      [REQUESTS, ISOLATES, true, 0],
    );
    if (state === "late") assert.ok(probe.cache.median_ms > 400, out);
    assert.ok(Math.abs(probe.trial.overshoot / real - 1) <= 0.15, `${probe.trial.overshoot} against ${real}`);
    assert.ok(Math.abs(simulated.ours.ratio / real - 1) <= 0.25, `${simulated.ours.ratio} against ${real}`);
  });
}

test("the probe says when the ledger stands in for the cache", async (t) => {
  const { url } = await behindBalancer(t, "forgets", { ledger: true });
  const { status, out } = await doctor([url, "--probe", "--requests", `${REQUESTS}`]);
  assert.match(out, /^cache +stores nothing/m);
  assert.match(out, /^Limits hold here, because the ledger stands in/m);
  assert.equal(status, 0);
});
