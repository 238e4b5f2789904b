// A stream of events under `cost: llm`. The runtime carries it to the client, and the meter reads a copy later.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { constants, createGzip } from "node:zlib";
import { start } from "./support/fleet.js";
import { holding } from "./support/held.js";
import { eventually, read, serve } from "./support/http.js";
import { asEvent } from "./support/provider.js";

const BURST = 1e9;
const word = asEvent({ choices: [{ delta: { content: "four" } }] });
const usage = asEvent({ choices: [], usage: { total_tokens: 9000 } });

/** Opens a stream that the test writes itself. The exporter's job keeps the request alive after its client has left. */
async function stream(t, headers = {}) {
  const { held, handler, arrived } = holding();
  const collector = await serve(t);
  const rules = { name: "tokens", key: [], rate: "1/day", burst: BURST, cost: { reserve: 400, settle: "llm" } };
  const fleet = await start(t, { telemetry: { otlp: { endpoint: collector.url } }, rules }, { handler });
  const pending = fleet.open("/held", { method: "POST", body: "{}", headers: { "accept-encoding": "gzip" } });
  await arrived(1);
  const [origin] = held;
  origin.writeHead(200, { "content-type": "text/event-stream", ...headers });
  const events = headers["content-encoding"] ? createGzip({ flush: constants.Z_SYNC_FLUSH }) : origin;
  if (events !== origin) events.pipe(origin);
  events.write(word);
  const client = await pending;
  let looks = 0;
  const charged = async () => {
    const { json } = await fleet.send("/.rltbe/budget", { ip: `10.0.${looks >> 8}.${looks++ % 256}` });
    return BURST - json.budgets[0].remaining;
  };
  const leave = () => client.on("error", () => {}).socket.resetAndDestroy();
  return { origin, events, client, charged, leave, collector };
}

/** Writes until nothing has been taken for a second, or `most` bytes have. Gives how many were. */
async function writeUntilStuck(origin, most) {
  const events = Buffer.from(word.repeat(1000));
  let taken = 0;
  const write = () => new Promise((resolve) => origin.write(events, () => resolve(true)));
  while (taken < most && (await Promise.race([write(), setTimeout(1000, false)]))) taken += events.length;
  return taken;
}

test("each event reaches the client before the origin writes the next, and all are counted", async (t) => {
  const { origin, client, charged } = await stream(t);
  await once(client, "data");
  for (let turn = 0; turn < 200; turn++) {
    origin.write(word);
    assert.equal(`${(await once(client, "data"))[0]}`, word);
  }
  origin.end();
  await once(client, "end");
  // With no count from the provider, it pays what it reserved for its prompt, and a token for each event.
  assert.equal(await charged(), 400 + 201);
});

for (const [kind, headers] of Object.entries({ plain: {}, gzip: { "content-encoding": "gzip" } })) {
  test(`${kind}: a client that leaves as soon as it has the count pays that count`, async (t) => {
    const { events, client, charged, leave } = await stream(t, headers);
    await once(client, "data");
    events.write(usage);
    await once(client, "data");
    leave();
    await eventually(async () => (await charged()) !== 400);
    assert.equal(await charged(), 9000);
  });
}

test("a client that leaves ends the call, though the origin is silent and the request's jobs go on", async (t) => {
  const { origin, client, leave, collector } = await stream(t);
  await once(client, "data");
  leave();
  await eventually(() => origin.destroyed);
  assert.deepEqual(collector.requests, []);
});

test("a client that stalls stops the origin, and gets every byte once it goes on", async (t) => {
  const { origin, client, charged } = await stream(t);
  // The sockets on the way hold about 10 MiB.
  const taken = await writeUntilStuck(origin, 100 * 2 ** 20);
  assert.ok(taken < 50 * 2 ** 20, `the origin could write ${taken} bytes`);
  origin.end();
  const { text } = await read(client);
  const events = 1 + taken / word.length + 1000;
  assert.ok(text === word.repeat(events));
  assert.equal(await charged(), 400 + events);
});

test("a stream that the origin breaks off does not look complete, and pays for what passed", async (t) => {
  const { origin, client, charged } = await stream(t);
  await once(client, "data");
  origin.write(usage);
  await once(client, "data");
  origin.socket.resetAndDestroy();
  await assert.rejects(read(client));
  await eventually(async () => (await charged()) === 9000);
});

test("a stream keeps its Content-Length", async (t) => {
  const length = `${word.length + usage.length}`;
  const { origin, client, charged } = await stream(t, { "content-length": length });
  origin.end(usage);
  const { text, headers } = await read(client);
  assert.deepEqual([text, headers["content-length"]], [word + usage, length]);
  await eventually(async () => (await charged()) === 9000);
});
