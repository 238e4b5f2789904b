// How far `rltbe simulate` is from 16 real isolates in workerd, on the real clock, with the real
// cache and ledger. The limit is 10/s with a burst of 20, so that two cores can offer ten times it.

import { execFileSync } from "node:child_process";
import { Agent } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { balance } from "../tests/support/balancer.js";
import { ROOT, start, times } from "../tests/support/fleet.js";
import { seeded } from "../tests/support/random.js";

const [ISOLATES, SECS, RATE, BURST] = [16, 60, 10, 20];
const rltbe = `${process.env.CARGO_TARGET_DIR ?? `${ROOT}/target`}/release/rltbe`;

/** Which connection a request uses, given how many were sent before it. */
const SHAPES = {
  spray: (sent) => sent,
  sticky: () => 0,
  rotate: (sent) => Math.floor(sent / 100),
  pool8: (_, random) => Math.floor(random() * 8),
};
const RUNS = {
  hints: ["spray", "rotate", "pool8"],
  estimated: ["spray", "sticky", "pool8"],
  synced: ["spray", "sticky", "pool8"],
};

/** Runs `client` against a new fleet. Returns allowed ÷ an exact bucket, and how many isolates it reached. */
async function measure(setup, client) {
  const cleanups = [];
  const rule = { name: "api", rate: `${RATE}/s`, burst: BURST, mode: setup === "synced" ? "synced" : "estimated" };
  const run = { after: (cleanup) => cleanups.push(cleanup) };
  const fleet = await start(
    run,
    { fleet: { hints: setup === "hints" }, rules: rule },
    { isolates: ISOLATES, ledger: setup === "synced", realTime: true },
  );
  const [statuses, reached] = await client(fleet, run);
  for (const cleanup of cleanups.reverse()) await cleanup();
  return [statuses.filter((status) => status === 200).length / (BURST + RATE * SECS), reached];
}

const shaped = (shape) => async (fleet) => {
  const [random, agent, placed, sent] = [seeded(7), new Agent({ keepAlive: true }), new Map(), []];
  for (let due = 0, begun = performance.now(); due < SECS * 1000; ) {
    await sleep(Math.max(0, begun + due - performance.now()));
    const connection = SHAPES[shape](sent.length, random);
    if (!placed.has(connection)) placed.set(connection, Math.floor(random() * ISOLATES));
    sent.push(fleet.send("/", { on: placed.get(connection), cf: { tlsClientRandom: `${connection}` }, agent }));
    due += (-Math.log(1 - random()) * 1000) / (10 * RATE);
  }
  const statuses = (await Promise.all(sent)).map(({ status }) => status);
  agent.destroy();
  return [statuses, new Set(placed.values()).size];
};

/** Node's own fetch, as it comes: batches of 12 calls, behind a balancer that gives each socket an isolate. */
async function undici(fleet, run) {
  const [random, reached, statuses] = [seeded(7), new Set(), []];
  const url = await balance(run, () => {
    const port = fleet.ports[Math.floor(random() * ISOLATES)];
    reached.add(port);
    return port;
  });
  const call = async () => {
    const response = await fetch(url);
    await response.text();
    return response.status;
  };
  for (let due = 0, begun = performance.now(); due < SECS * 1000; due += 12_000 / (10 * RATE)) {
    await sleep(Math.max(0, begun + due - performance.now()));
    statuses.push(...(await times(12, call)));
  }
  return [statuses, reached.size];
}

function simulated(setup, shape) {
  const mode = setup === "hints" ? "" : `--no-hints --mode ${setup}`;
  const flags = `simulate --json --seeds 1 --rate ${RATE}/s --burst ${BURST} --duration ${SECS}s ${mode} --shape ${shape} --delay 5ms`;
  const ratios = Array.from(
    { length: 20 },
    (_, seed) => JSON.parse(execFileSync(rltbe, `${flags} --seed ${seed}`.split(/ +/))).result.ours.ratio,
  );
  return [ratios.reduce((sum, ratio) => sum + ratio) / ratios.length, Math.min(...ratios), Math.max(...ratios)];
}

function print(setup, label, shape, [ratio, reached]) {
  const [mean, low, high] = simulated(setup, shape).map((figure) => figure.toFixed(2));
  const difference = `${Math.round(100 * (ratio / mean - 1))}%`;
  console.log(
    `| ${setup} | ${label} | ${reached} | ${ratio.toFixed(2)} | ${mean} (${low} to ${high}) | ${difference} |`,
  );
}

console.log(
  "\n| Mode | Shape | Isolates reached | workerd | Simulator, mean (range of 20 seeds) | Difference |\n| --- | --- | --- | --- | --- | --- |",
);
for (const [setup, shapes] of Object.entries(RUNS)) {
  const results = await Promise.all(shapes.map((shape) => measure(setup, shaped(shape))));
  for (const [at, shape] of shapes.entries()) print(setup, shape, shape, results[at]);
}
const pooled = await Promise.all(["hints", "estimated"].map(async (setup) => [setup, await measure(setup, undici)]));
for (const [setup, result] of pooled) print(setup, "Node's `fetch`, beside pool12", "pool12", result);
