// How far `rltbe simulate` is from 16 real isolates in workerd, on the real clock, with the real
// cache and ledger. The limit is 10/s with a burst of 20, so that two cores can offer ten times it.

import { execFileSync } from "node:child_process";
import { Agent } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { ROOT, start } from "../tests/support/fleet.js";
import { seeded } from "../tests/support/random.js";

const [ISOLATES, SECS, RATE, BURST] = [16, 60, 10, 20];
const SHAPES = { spray: Number.POSITIVE_INFINITY, sticky: 1, pool8: 8 };
const rltbe = `${process.env.CARGO_TARGET_DIR ?? `${ROOT}/target`}/release/rltbe`;

/** Admitted ÷ an exact bucket, and how many isolates the client reached. */
async function real(mode, shape) {
  const cleanups = [];
  const rule = { name: "api", rate: `${RATE}/s`, burst: BURST, mode };
  const fleet = await start({ after: (cleanup) => cleanups.push(cleanup) }, rule, {
    isolates: ISOLATES,
    ledger: mode === "synced",
    realTime: true,
  });
  const [random, agent, placed, sent, begun] = [
    seeded(7),
    new Agent({ keepAlive: true }),
    new Map(),
    [],
    performance.now(),
  ];
  for (let due = 0; due < SECS * 1000; due += (-Math.log(1 - random()) * 1000) / (10 * RATE)) {
    await sleep(Math.max(0, begun + due - performance.now()));
    const connection = shape === "spray" ? sent.length : Math.floor(random() * SHAPES[shape]);
    if (!placed.has(connection)) placed.set(connection, Math.floor(random() * ISOLATES));
    sent.push(fleet.send("/", { on: placed.get(connection), cf: { tlsClientRandom: `${connection}` }, agent }));
  }
  const admitted = (await Promise.all(sent)).filter(({ status }) => status === 200).length;
  agent.destroy();
  for (const cleanup of cleanups.reverse()) await cleanup();
  return [admitted / (BURST + RATE * SECS), new Set(placed.values()).size];
}

function simulated(mode, shape) {
  const flags = `simulate --json --seeds 1 --rate ${RATE}/s --burst ${BURST} --duration ${SECS}s --mode ${mode} --shape ${shape} --delay 5ms`;
  const ratios = Array.from(
    { length: 20 },
    (_, seed) => JSON.parse(execFileSync(rltbe, `${flags} --seed ${seed}`.split(" "))).result.ours.ratio,
  );
  return [ratios.reduce((sum, ratio) => sum + ratio) / ratios.length, Math.min(...ratios), Math.max(...ratios)];
}

console.log(
  "\n| Mode | Shape | Isolates reached | workerd | Simulator, mean (range of 20 seeds) | Difference |\n| --- | --- | --- | --- | --- | --- |",
);
for (const mode of ["estimated", "synced"]) {
  const results = await Promise.all(Object.keys(SHAPES).map(async (shape) => [shape, await real(mode, shape)]));
  for (const [shape, [ratio, reached]] of results) {
    const [mean, low, high] = simulated(mode, shape).map((figure) => figure.toFixed(2));
    console.log(
      `| ${mode} | ${shape} | ${reached} | ${ratio.toFixed(2)} | ${mean} (${low} to ${high}) | ${Math.round(100 * (ratio / mean - 1))}% |`,
    );
  }
}
