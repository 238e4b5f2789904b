// `rltbe doctor --probe` on real isolates and the real clock, so nothing else may run beside it.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { Agent } from "node:http";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { balance } from "./support/balancer.js";
import { doctor } from "./support/doctor.js";
import { count, RLTBE, start, TOKENS, times } from "./support/fleet.js";
import { open, read } from "./support/http.js";

const [ISOLATES, CONNECTIONS, REQUESTS] = [8, 64, 5000];
const [RATE, BURST] = [10, 20];

async function behindBalancer(t, cache, options) {
  const rule = { name: "api", rate: `${RATE}/s`, burst: BURST };
  const fleet = await start(t, rule, { isolates: ISOLATES, realTime: true, bindings: TOKENS, ...options });
  await fleet.rig({ broken: { cache } });
  return { fleet, url: await balance(t, (connection) => fleet.ports[connection % ISOLATES]) };
}

/** What the real rule gives a flood like the probe's, divided by what an exact bucket would. */
async function realOvershoot(url, { seconds, flood_sent: sent }, address) {
  const agents = Array.from({ length: CONNECTIONS }, () => new Agent({ keepAlive: true, maxSockets: 1 }));
  const statuses = await times(sent, async (turn) => {
    await sleep((1000 * seconds * turn) / sent);
    const headers = { "cf-connecting-ip": address };
    return (await read(await open(new URL(url).port, "/", { headers, agent: agents[turn % CONNECTIONS] }))).status;
  });
  for (const agent of agents) agent.destroy();
  return count(statuses) / (BURST + RATE * seconds);
}

async function probed(url) {
  const { status, out, err } = await doctor([url, "--probe", "--json"]);
  assert.match(err, /^The probe sends 5000 requests .* takes about 45 s/);
  assert.doesNotMatch(out, /127\.0|these-tests/);
  return { status, ...JSON.parse(out).probe };
}

function checkReport({ cache, requests, fleet, trial, verdict, mode, status }, state) {
  assert.deepEqual(
    [cache.state, requests, fleet.isolates_reached, fleet.connections_stick, trial.good_refused],
    [state, REQUESTS, ISOLATES, true, 0],
  );
  if (state === "works") assert.deepEqual([verdict, mode, status], ["holds", null, 0]);
  if (state === "late") assert.ok(cache.median_ms > 400);
  if (state === "stores_nothing") assert.deepEqual([verdict, mode, status], ["loose", "synced", 1]);
}

const mean = (numbers) => numbers.reduce((sum, number) => sum + number) / numbers.length;
const isWithin = (part, found, wanted) => Math.abs(found / wanted - 1) <= part;

describe("the probe", { concurrency: true }, () => {
  for (const [cache, state] of [
    [undefined, "works"],
    ["lags", "late"],
    ["forgets", "stores_nothing"],
  ]) {
    test(`tells a cache that is "${state}", and measures what a real rule gives there`, async (t) => {
      const { fleet, url } = await behindBalancer(t, cache);
      // Under a late cache, a fleet that has just started lets a tenth more through. So no measured run is its first.
      await realOvershoot(url, { seconds: 20, flood_sent: 2000 }, "192.0.2.9");
      // There one run also differs from the next by about 5%. So means are compared, of two runs or if need be of four.
      const [reports, reals] = [[], []];
      const means = () => [mean(reports.map(({ trial }) => trial.overshoot)), mean(reals)];
      while (reports.length < 2 || (reports.length < 4 && !isWithin(0.15, ...means()))) {
        const served = fleet.origin.requests.length;
        const report = await probed(url);
        assert.equal(fleet.origin.requests.length, served);
        checkReport(report, state);
        reports.push(report);
        reals.push(await realOvershoot(url, report.trial, `192.0.2.${reports.length}`));
      }

      const [measured, real] = means();
      const [{ simulate }] = reports;
      const { stdout } = await promisify(execFile)(RLTBE, ["simulate", "--json", ...simulate.split(" ")]);
      const simulated = JSON.parse(stdout).result.ours.ratio;
      t.diagnostic(`probe ${measured.toFixed(2)}, real rule ${real.toFixed(2)}, simulator ${simulated.toFixed(2)}`);
      assert.ok(isWithin(0.15, measured, real), `${measured} against ${real}`);
      assert.ok(isWithin(0.3, simulated, real), `${simulated} against ${real}`);
    });
  }
});

test("the probe says when the ledger stands in for the cache", async (t) => {
  const { url } = await behindBalancer(t, "forgets", { ledger: true });
  const { status, out } = await doctor([url, "--probe", "--requests", "3000"]);
  assert.match(out, /^cache +stores nothing/m);
  assert.match(out, /^Limits hold here, because the ledger stands in/m);
  assert.equal(status, 0);
});
