// What the benchmarks in workerd share. Linux only: CPU comes from /proc.

import { readdirSync, readFileSync } from "node:fs";
import { resolve } from "node:path";
import { children } from "../tests/support/daemon.js";
import { workerd } from "../tests/support/fleet.js";

/**
 * To try a change, BESIDE lists other checkouts of this project, each built, to enter as contestants.
 * Gives what `enter` makes of each, by its folder.
 */
export function besides(enter) {
  const checkouts = process.env.BESIDE?.split(",") ?? [];
  return Object.fromEntries(checkouts.map((checkout) => [checkout, enter(resolve(checkout))]));
}

/** Microseconds on a CPU, over all threads. */
export const cpuOf = (pid) =>
  readdirSync(`/proc/${pid}/task`).reduce(
    (sum, task) => sum + Number.parseInt(readFileSync(`/proc/${pid}/task/${task}/schedstat`, "utf8"), 10) / 1000,
    0,
  );

/** Starts a Worker in a process of its own. Its CPU includes that of the `helpers`. */
export async function inWorkerd(t, worker, helpers = []) {
  const before = children();
  const { ports, stop } = await workerd(t, [{ name: "worker", ...worker }]);
  const pids = [...children().filter((pid) => !before.includes(pid)), ...helpers];
  return { port: ports[0], stop, cpu: () => pids.reduce((sum, pid) => sum + cpuOf(pid), 0) };
}

export const quantile = (numbers, part) => numbers.toSorted((a, b) => a - b)[Math.round(part * (numbers.length - 1))];
export const spread = (numbers, digits = 2) => {
  const [low, middle, high] = [0.25, 0.5, 0.75].map((part) => quantile(numbers, part).toFixed(digits));
  return `${middle} (${low} to ${high})`;
};
export const printTable = (head, rows) =>
  console.log(`\n${[head, head.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n")}`);
