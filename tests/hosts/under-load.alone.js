// Each gateway under a flood, and while its limiters are restarted. These tests take both cores, and a build
// beside them can stall a server past a gateway's timeouts. So they run by themselves.

import assert from "node:assert/strict";
import { Agent } from "node:http";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { ADMIN, count, TOKENS, times } from "../support/fleet.js";
import { eventually, open, read } from "../support/http.js";
import { nginx } from "../support/nginx.js";
import { envoy, GATEWAYS, server } from "./programs.js";

/** An origin in this process would wait its turn behind the clients, and would close idle connections after 5 seconds. */
const api = (t) => nginx(t, 'server { include snippets/listen.conf; return 200 "ok"; }');

/** Sends requests over each of so many connections until it is stopped. A request that fails gives its error's code. */
function load(t, port, connections, path) {
  const agent = new Agent({ keepAlive: true, maxFreeSockets: connections });
  const statuses = [];
  let isStopped = false;
  const clients = times(connections, async () => {
    while (!isStopped) {
      const answer = await open(port, path, { agent })
        .then(read)
        .catch(({ code }) => ({ status: code }));
      statuses.push(answer.status);
    }
  });
  async function stop() {
    isStopped = true;
    await clients;
    agent.destroy();
    return statuses;
  }
  t.after(stop);
  return { statuses, stop };
}

const FLOODED = { exempt: { path: "/health" }, rules: { name: "api", rate: "10/s" } };
const withServer = (run) => async (t, origin) => run(t, { origin, limiter: (await server(t, FLOODED)).port });
const FRONTS = {
  "the Envoy filter": async (t, origin) => (await envoy(t, "filter", { origin, rules: FLOODED })).port,
  ...Object.fromEntries(Object.entries(GATEWAYS).map(([name, run]) => [name, withServer(run)])),
};
for (const [name, run] of Object.entries(FRONTS)) {
  test(`${name} holds a flood over 1,200 connections to its limit, and fails no request`, async (t) => {
    const origin = await api(t);
    const port = await run(t, origin.port);
    const began = Date.now();
    const flood = load(t, port, 1200, "/items");
    await eventually(() => flood.statuses.length > 6000 && Date.now() - began > 5000, "the flood", 120_000);
    const statuses = await flood.stop();
    const limit = 10 + (Date.now() - began) / 100;
    t.diagnostic(`${count(statuses)} of ${statuses.length} passed; the limit allows ${limit.toFixed(0)}`);
    assert.deepEqual(new Set(statuses), new Set([200, 429]));
    assert.ok(count(statuses) <= limit, `${count(statuses)} of ${limit}`);
  });
}

const SHARED = {
  ...TOKENS,
  RLTBE_SECRET: "a secret for both servers",
  RLTBE_LEDGER_TOKEN: "ledger-token-for-these-tests",
};
const RESTARTED = {
  rules: [
    { name: "plain", match: { path: "/plain" }, rate: "1000000/s" },
    { name: "slow", match: { path: "/slow" }, rate: "100000000/day" },
    { name: "queue", match: { path: "/queue" }, rate: "10/s", burst: 1, delay: { max: "5s" } },
    { name: "monthly", match: { path: "/billed" }, quota: "100000000/month" },
  ],
};
for (const gateway of ["nginx", "Caddy", "Envoy's ext_authz"]) {
  test(`behind ${gateway}, restarting either of two servers fails no request of a plain rule`, async (t) => {
    const origin = await api(t);
    const flags = ["--drain", "4s"];
    const holder = await server(t, RESTARTED, { env: SHARED, flags });
    const envs = [SHARED, { ...SHARED, RLTBE_LEDGER_URL: `http://127.0.0.1:${holder.port}` }];
    const servers = [holder, await server(t, RESTARTED, { env: envs[1], flags })];
    const port = await GATEWAYS[gateway](t, { origin: origin.port, limiter: holder.port, second: servers[1].port });
    const loads = [load(t, port, 8, "/plain"), load(t, port, 2, "/slow"), load(t, port, 20, "/queue")];
    const billed = load(t, port, 2, "/billed");
    async function goOn() {
      const before = loads.map(({ statuses }) => statuses.length);
      await sleep(2000);
      await eventually(() => loads.every(({ statuses }, at) => statuses.length > before[at]));
    }

    for (const at of [0, 1]) {
      await goOn();
      const old = servers[at];
      const stopped = old.stop("SIGTERM");
      await eventually(async () => (await old.send("/.rltbe/ready")).status === 503);
      assert.equal(await stopped, 0);
      await goOn();
      servers[at] = await server(t, RESTARTED, { env: envs[at], flags, port: old.port, data: old.data });
    }
    await goOn();
    const plain = (await Promise.all(loads.map(({ stop }) => stop()))).flat();
    assert.deepEqual(new Set(plain), new Set([200]));

    // A quota is refused while the server that holds the ledger is away, and is billed as it was served.
    const strict = await billed.stop();
    assert.deepEqual(new Set(strict), new Set([200, 503]));
    const used = async () =>
      (await servers[0].send("/.rltbe/usage?rule=monthly", { headers: ADMIN })).json.usage[0].used;
    await eventually(async () => (await used()) === count(strict), "usage is what was served");
    t.diagnostic(`${plain.length} plain requests; ${count(strict)} billed, and ${count(strict, 503)} refused`);
    for (const { stop } of servers) await stop("SIGINT");
  });
}
