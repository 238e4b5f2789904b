// A program, a rules file or stored data of the release keeps working. The recordings in released/
// come from the release itself, and are never recorded again from a later build.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { commands, converse, login, restore, serving } from "./released/scenarios.js";
import { ADMIN, RLTBE } from "./support/fleet.js";

const recorded = (name) => JSON.parse(readFileSync(`${import.meta.dirname}/released/${name}.json`));
const current = { build: "worker", command: RLTBE };

/** An object may gain fields, and a text of several lines may gain lines. Nothing else may change. */
function assertKeeps(now, released, place) {
  if (typeof released === "string" && released.includes("\n")) {
    const lines = (text) => text.split("\n").map((line) => line.replace(/\s+/g, " "));
    const rest = lines(now).values();
    for (const line of lines(released)) {
      let next = rest.next();
      while (!next.done && next.value !== line) next = rest.next();
      assert.ok(!next.done, `${place} has lost the line "${line}":\n${now}`);
    }
  } else if (released && typeof released === "object") {
    if (Array.isArray(released)) assert.equal(now?.length, released.length, `the length of ${place}`);
    for (const [field, value] of Object.entries(released)) {
      assertKeeps(now?.[field], value, `${place}/${value?.request ?? value?.line ?? field}`);
    }
  } else {
    assert.equal(now, released, `${place}: ${now} was ${released}`);
  }
}

test("the comparison allows additions, and nothing else", () => {
  const released = { list: [1], text: "a\nb" };
  assertKeeps({ list: [1], text: "a\nnew\nb", more: 1 }, released, "");
  for (const change of [{ list: [2] }, { list: [1, 2] }, { list: undefined }, { text: "b\na" }]) {
    assert.throws(() => assertKeeps({ ...released, ...change }, released, ""));
  }
});

test("routes, headers and metrics are as released", async (t) => {
  assertKeeps(await converse(await serving(t, current)), recorded("responses"), "responses");
});

test("the command reads the released rules files, and prints what it printed", () => {
  assertKeeps(commands(RLTBE), recorded("commands"), "commands");
});

test("the release's ledger and live rules open whole", async (t) => {
  const fleet = await serving(t, current);
  await restore(fleet, recorded("stores"));
  await fleet.at(20);
  const admin = (route, method) => fleet.send(`/.rltbe/${route}`, { method, headers: ADMIN });

  const { total, history } = (await admin("status")).json;
  const { rule, allowed, denied } = total.rules.find((counts) => counts.rule === "login");
  assert.deepEqual([rule, allowed, denied], ["login", 2, 2]);
  assert.equal(history[0].tally.refused, total.refused);
  assert.deepEqual((await fleet.send(...login)).json["violated-policies"], ["login"]);

  const live = await admin("rules");
  assert.deepEqual(live.json.rules.at(-1), { name: "default", rate: "100/s", burst: 20 });
  assert.equal(live.headers["rltbe-source"], "live rules");
  assert.equal((await admin("rollback", "POST")).headers["rltbe-source"], "RLTBE_RULES");
});
