// Seeded configurations and requests, through real nginx and through the imported rules: either the
// answers are the same, or the import exits 1 and names a place. CONFIGURATIONS sets how many.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname } from "node:path";
import { test } from "node:test";
import { EXTRAS, FILES, generate, isRefusal } from "./nginx/generate.js";
import { scratch } from "./support/daemon.js";
import { RLTBE } from "./support/fleet.js";
import { open, read } from "./support/http.js";
import { nginx } from "./support/nginx.js";
import { seeded } from "./support/random.js";

const CONFIGURATIONS = Number(process.env.CONFIGURATIONS ?? 150);

/** What nginx answers, as a case for `rltbe test`. Its clock stands still too. */
async function record(real, requests) {
  const steps = [];
  for (const { method, host, path, ip, headers } of requests) {
    const sent = { method, headers: { ...headers, host, "cf-connecting-ip": ip } };
    const { status } = await open(real.port, path, sent).then(read);
    steps.push({
      request: `${method} http://${host}${path}`,
      ip,
      headers,
      expect: isRefusal(status) ? status : "allowed",
    });
  }
  return steps;
}

test("an import answers as nginx does, or reports a place", async (t) => {
  const folder = scratch();
  for (const file of FILES) {
    mkdirSync(dirname(`${folder}/${file}`), { recursive: true });
    writeFileSync(`${folder}/${file}`, "");
  }
  const origin = createServer((_, response) => response.end()).listen(0, "127.0.0.1");
  t.after(() => origin.close());
  await new Promise((resolve) => origin.once("listening", resolve));
  const rltbe = (...args) => spawnSync(RLTBE, args, { cwd: folder, encoding: "utf8" });

  const [tally, unused] = [{ same: 0, reported: 0, differed: 0 }, new Set(EXTRAS)];
  for (let seed = 1; seed <= CONFIGURATIONS; seed++) {
    const { config, requests } = generate(seeded(Math.imul(seed, 0x9e3779b1)));
    const stops = [];
    const options = { originPort: origin.address().port, frozen: true };
    const real = await nginx({ after: (stop) => stops.push(stop) }, `root ${folder}; ${config}`, options);
    const steps = await record(real, requests).finally(stops[0]);

    const imported = rltbe("import", "nginx", real.config);
    writeFileSync(`${folder}/rules.json`, imported.stdout);
    writeFileSync(`${folder}/cases.json`, JSON.stringify({ name: "nginx", steps }, null, 1));
    const tested = rltbe("test", "rules.json", "cases.json");
    const story = `seed ${seed}:\n${config}\n${imported.stderr}\n${tested.stdout}${tested.stderr}`;
    if (imported.status === 0) assert.equal(tested.status, 0, story);
    else assert.match(imported.stderr, /Not carried over:\n +\S+:\d+[:,] /, story);
    tally[imported.status === 0 ? "same" : "reported"] += 1;
    tally.differed += tested.status;
    for (const extra of unused) if (config.includes(extra)) unused.delete(extra);
  }
  t.diagnostic(JSON.stringify(tally));
  assert.deepEqual([...unused], []);
  // Reporting everything would pass the loop, and so would requests that never meet a limit.
  assert.ok(tally.same > CONFIGURATIONS / 3 && tally.differed > 0, JSON.stringify(tally));
});
