// Records what a release says and stores. Build the release in a checkout of its own, with `make worker`
// and `cargo build -p rltbe-cli`, and then run: node tests/released/record.js CHECKOUT COMMIT

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { scratch } from "../support/daemon.js";
import { business, DECEMBER, JANUARY } from "./business.js";
import { commands, converse, dump, serveFolder, serving } from "./scenarios.js";

const [checkout, commit] = process.argv.slice(2);
const release = { build: resolve(checkout, "build/worker"), command: resolve(checkout, "target/debug/rltbe") };
const cleanups = [];
const t = { after: (cleanup) => cleanups.push(cleanup) };
const save = (name, value) =>
  writeFileSync(`${import.meta.dirname}/${name}.json`, `${JSON.stringify(value, null, 1)}\n`);

save("responses", await converse(await serving(t, release, "served")));
save("commands", commands(release.command));

const fleet = await serving(t, release, "business");
const inWorker = business(fleet.send);
await fleet.at(DECEMBER);
await inWorker.december();
await fleet.at(JANUARY);
await inWorker.january();
await fleet.at(JANUARY + 60);
await fleet.send("/.rltbe/status", { headers: { authorization: "Bearer admin-token-for-these-tests" } });
save(`stores-${commit}`, { ...(await dump(fleet)), seen: await inWorker.readBack() });

// The server is killed each time, so that the folder has write-ahead logs too.
const data = scratch();
async function session(secs, work) {
  const { send, child } = await serveFolder(t, release.command, data, secs);
  const result = await work(business(send));
  process.kill(-child.pid, "SIGKILL");
  await once(child, "exit");
  return result;
}
await session(DECEMBER, (story) => story.december());
await session(JANUARY, (story) => story.january());
execFileSync("tar", [
  "--owner=0",
  "--group=0",
  "-czf",
  `${import.meta.dirname}/data-${commit}.tar.gz`,
  "-C",
  data,
  ".",
]);
save(`data-${commit}`, await session(JANUARY + 60, (story) => story.readBack()));

for (const cleanup of cleanups) await cleanup();
