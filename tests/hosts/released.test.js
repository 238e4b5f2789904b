// What the release's `rltbe serve` stored opens whole, and programs written for its package still run.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { business, JANUARY } from "../released/business.js";
import { assertKeeps, recorded } from "../released/compare.js";
import { serveFolder } from "../released/scenarios.js";
import { scratch } from "../support/daemon.js";
import { RLTBE, ROOT, workerd } from "../support/fleet.js";
import { open, read, serve } from "../support/http.js";
import { project } from "./project.js";

const here = project(["express", "hono"]);
const program = (name) => readFileSync(`${ROOT}/tests/released/programs/${name}`, "utf8");

test("the data folder of 2bb8596 opens whole", async (t) => {
  const data = scratch();
  execFileSync("tar", ["-xzf", `${ROOT}/tests/released/data-2bb8596.tar.gz`, "-C", data]);
  const { send } = await serveFolder(t, RLTBE, data, JANUARY + 60);
  assertKeeps(await business(send).readBack(), recorded("data-2bb8596"), "data");
});

test("a Node program of the release runs", () => {
  here.write({ "node.js": program("node.js") });
  assert.deepEqual(JSON.parse(here.run("node", "node.js").match(/^seen: (.*)/m)[1]), {
    express: ["200 1", "200 0", "429 0"],
    check: { allowed: false, violated: ["tokens"] },
    lambda: ["/", "429"],
  });
});

test("a Worker of the release runs", async (t) => {
  const { ports } = await workerd(t, [
    {
      name: "app",
      ...here.worker(program("worker.js")),
      bindings: { RLTBE_ORIGIN: (await serve(t)).url, RLTBE_SECRET: "secret" },
      durableObjects: { RLTBE_LEDGER: { className: "Ledger", useSQLite: true } },
    },
  ]);
  const headers = { "cf-connecting-ip": "192.0.2.1", "x-api-key": "ada" };
  const send = (path) => open(ports[0], path, { headers }).then(read);
  const statuses = [];
  for (const path of ["/app", "/app", "/", "/", "/"]) statuses.push((await send(path)).status);
  assert.deepEqual(statuses, [200, 429, 200, 200, 429]);
  assert.deepEqual((await send("/summarise")).json, { allowed: true, remaining: 3000, violated: [] });
  assert.equal((await send("/own")).headers["x-ratelimit-remaining"], "2599");
});
