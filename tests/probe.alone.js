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

describe("the probe", { concurrency: true }, () => {
  for (const [cache, state] of [
    [undefined, "works"],
    ["lags", "late"],
    ["forgets", "stores_nothing"],
  ]) {
    test(`tells a cache that is "${state}", and measures what a real rule gives there`, async (t) => {
      const { fleet, url } = await behindBalancer(t, cache);
      const reports = [await probed(url), await probed(url)];
      assert.equal(fleet.origin.requests.length, 0);
      for (const report of reports) {
        const { requests, fleet: found, trial } = report;
        assert.deepEqual(
          [report.cache.state, requests, found.isolates_reached, found.connections_stick, trial.good_refused],
          [state, REQUESTS, ISOLATES, true, 0],
        );
        const verdict = [report.verdict, report.mode, report.status];
        if (state === "works") assert.deepEqual(verdict, ["holds", null, 0]);
        if (state === "late") assert.ok(report.cache.median_ms > 400);
        if (state === "stores_nothing") assert.deepEqual(verdict, ["loose", "synced", 1]);
      }

      // Under a late cache, one run differs from the next by about 5%. So means of two are compared.
      const [{ trial, simulate }, second] = reports;
      const measured = (trial.overshoot + second.trial.overshoot) / 2;
      const real =
        ((await realOvershoot(url, trial, "192.0.2.1")) + (await realOvershoot(url, trial, "192.0.2.2"))) / 2;
      const { stdout } = await promisify(execFile)(RLTBE, ["simulate", "--json", ...simulate.split(" ")]);
      const simulated = JSON.parse(stdout).result.ours.ratio;
      t.diagnostic(`probe ${measured.toFixed(2)}, real rule ${real.toFixed(2)}, simulator ${simulated.toFixed(2)}`);
      assert.ok(Math.abs(measured / real - 1) <= 0.15, `${measured} against ${real}`);
      assert.ok(Math.abs(simulated / real - 1) <= 0.3, `${simulated} against ${real}`);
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
