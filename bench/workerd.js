// CPU and latency per request in workerd, beside other limiters. Everything is measured in turn, in
// short rounds, so that each ratio compares neighbours in time. Linux only: CPU comes from /proc.
// Usage: node bench/workerd.js [cpu] [latency] [start]; ROUNDS sets the number of rounds.

import { execFile } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { Agent } from "node:http";
import { promisify } from "node:util";
import { gzipSync } from "node:zlib";
import { buildSync } from "esbuild";
import { daemon } from "../tests/support/daemon.js";
import { modules, ROOT, workerd } from "../tests/support/fleet.js";
import { freePort, open, read, serve } from "../tests/support/http.js";
import { nginx } from "../tests/support/nginx.js";
import { seeded } from "../tests/support/random.js";

const ROUNDS = Number(process.env.ROUNDS ?? 15);
const HEADERS = {
  "cf-connecting-ip": "192.0.2.1",
  "x-api-key": "key-0123456789abcdef",
  "user-agent": "bench/1.0",
  accept: "application/json",
  "mf-cf-blob": JSON.stringify({ country: "DE", tlsClientRandom: "9Zk1d0p3cmFuZG9tLXRoaXJ0eS10d28tYnl0ZXMtbG9uZw==" }),
};
const random = seeded(1);
const cleanups = [];
const t = { after: (cleanup) => cleanups.push(cleanup) };
const quantile = (numbers, part) => numbers.toSorted((a, b) => a - b)[Math.round(part * (numbers.length - 1))];
const spread = (numbers, digits) => {
  const [low, middle, high] = [0.25, 0.5, 0.75].map((part) => quantile(numbers, part).toFixed(digits));
  return `${middle} (${low} to ${high})`;
};

const origin = await nginx(t, 'server { include snippets/listen.conf; keepalive_requests 1000000; return 200 "ok"; }');
const [collector, redisPort] = [await serve(t), await freePort()];
const redis = await daemon(t, redisPort, "redis-server", [
  "--bind",
  "127.0.0.1",
  "--port",
  `${redisPort}`,
  "--save",
  "",
]);
const RLTBE_ORIGIN = `http://127.0.0.1:${origin.port}`;

/** The last of the three limits is the one that refuses. */
function ours(refusing, top = {}, extra = 0) {
  const rules = [
    { name: "per-ip", rate: "1000000/s" },
    { name: "per-key", match: { path: "/v1/**" }, key: "header:x-api-key", rate: "1000000/s" },
    { name: "everyone", key: [], rate: refusing ? "1/h" : "1000000/s" },
    ...Array.from({ length: extra }, (_, at) => ({
      name: `other-${at}`,
      match: { path: `/v1/other-${at}/**` },
      rate: "10/s",
    })),
  ];
  return { ...modules("worker", false), bindings: { RLTBE_ORIGIN, RLTBE_RULES: JSON.stringify({ ...top, rules }) } };
}

function peer(name, refusing, more) {
  const entryPoints = [`${import.meta.dirname}/workers/${name}.js`];
  const script = buildSync({ entryPoints, bundle: true, format: "esm", write: false, external: ["cloudflare:*"] })
    .outputFiles[0].text;
  const limit = refusing ? { RATE: 1 / 3600, BURST: 1 } : { RATE: 1e6, BURST: 1e9 };
  return { modules: true, script, bindings: { RLTBE_ORIGIN, REDIS: `127.0.0.1:${redisPort}`, ...limit }, ...more };
}

const CONTESTANTS = {
  "R-LTBE": ours,
  "R-LTBE, 100 rules": (refusing) => ours(refusing, {}, 97),
  "R-LTBE, OTLP on": (refusing) => ours(refusing, { telemetry: { otlp: { endpoint: collector.url } } }),
  "R-LTBE, audit off": (refusing) => ours(refusing, { telemetry: { audit: { allowed: 0, refused: 0 } } }),
  "minimal JavaScript": (refusing) => peer("minimal", refusing),
  "hono-rate-limiter": (refusing) => peer("hono", refusing),
  "Durable Object": (refusing) =>
    peer("object", refusing, { durableObjects: { COUNTER: { className: "Counter", useSQLite: true } } }),
  Redis: (refusing) => peer("redis", refusing),
  "no limiter": (refusing) => !refusing && peer("bare"),
};

/** Nanoseconds on a CPU, over all threads. */
const cpuOf = (pid) =>
  readdirSync(`/proc/${pid}/task`).reduce(
    (sum, task) => sum + Number.parseInt(readFileSync(`/proc/${pid}/task/${task}/schedstat`, "utf8"), 10),
    0,
  );
const children = () => readFileSync(`/proc/self/task/${process.pid}/children`, "utf8").trim().split(" ");

async function enter(refusing, names) {
  const workers = names
    .map((label, at) => ({ label, name: `w${at}`, ...CONTESTANTS[label](refusing) }))
    .filter(({ bindings }) => bindings);
  const { ports, stop } = await workerd(
    t,
    workers.map(({ label, ...worker }) => worker),
  );
  const pids = children().filter((pid) => readFileSync(`/proc/${pid}/comm`, "utf8") === "workerd\n");
  return {
    stop,
    entrants: workers.map(({ label }, at) => ({ label, port: ports[at], pids: [...pids, redis.pid], samples: [] })),
  };
}

async function microsPerRequest({ label, port, pids }, refusing, secs) {
  const cpu = () => pids.reduce((sum, pid) => sum + cpuOf(pid), 0);
  const headers = Object.entries(HEADERS).flatMap(([name, value]) => ["-H", `${name}: ${value}`]);
  const before = cpu();
  const { stdout } = await promisify(execFile)("wrk", [
    "-t1",
    "-c16",
    `-d${secs}s`,
    ...headers,
    `http://127.0.0.1:${port}/v1/items`,
  ]);
  const [requests, refused] = [/(\d+) requests in/, /Non-2xx or 3xx responses: (\d+)/].map((line) =>
    Number(stdout.match(line)?.[1] ?? 0),
  );
  if (Math.abs(refused - (refusing ? requests : 0)) > 1) throw new Error(`${label} refused ${refused} of ${requests}`);
  return (cpu() - before) / 1000 / requests;
}

async function cpu() {
  for (const refusing of [false, true]) {
    const { stop, entrants } = await enter(
      refusing,
      Object.keys(CONTESTANTS).filter((label) => label.match(process.env.ONLY ?? "")),
    );
    const limit = (zone, key, rate, burst) =>
      `limit_req_zone ${key} zone=${zone}:1m rate=${rate}; limit_req zone=${zone} ${burst};`;
    const open = ["1000000r/s", "burst=1000000 nodelay"];
    const native = await nginx(
      t,
      `${limit("a", "$binary_remote_addr", ...open)} ${limit("b", "$http_x_api_key", ...open)} ${limit("c", "all", ...(refusing ? ["1r/m", ""] : open))}
       limit_req_log_level info; upstream origin { server 127.0.0.1:${origin.port}; keepalive 16; }
       server { include snippets/listen.conf; location / { proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection ""; } }`,
    );
    entrants.push({ label: "nginx limit_req", port: native.port, pids: [native.child.pid], samples: [] });
    for (const entrant of entrants) await microsPerRequest(entrant, refusing, 8);
    for (let round = 0; round < ROUNDS; round++) {
      // A fixed order would favour whoever runs twice in a row, or after a light neighbour.
      for (const [, entrant] of entrants.map((entrant) => [random(), entrant]).sort(([a], [b]) => a - b))
        entrant.samples.push(await microsPerRequest(entrant, refusing, 1));
    }
    console.log(`\n| ${refusing ? "Refused" : "Allowed"} | CPU, µs a request | R-LTBE ÷ this |\n| --- | --- | --- |`);
    for (const { label, samples } of entrants) {
      console.log(
        `| ${label} | ${quantile(samples, 0.5).toFixed(0)} | ${spread(
          samples.map((micros, round) => entrants[0].samples[round] / micros),
          2,
        )} |`,
      );
    }
    await stop();
  }
}

async function millis(port, agent) {
  const start = performance.now();
  await read(await open(port, "/v1/items", { headers: HEADERS, agent }));
  return performance.now() - start;
}

/** About 400 requests a second in all, one at a time, to each in turn. */
async function latency() {
  const { stop, entrants } = await enter(false, ["no limiter", "R-LTBE", "minimal JavaScript", "hono-rate-limiter"]);
  const agent = new Agent({ keepAlive: true });
  for (const entrant of entrants) await microsPerRequest(entrant, false, 4);
  for (let round = 0; round < ROUNDS; round++) {
    const times = entrants.map(() => []);
    for (let turn = 0, start = performance.now(); turn < 400 * entrants.length; turn++) {
      await new Promise((resolve) => setTimeout(resolve, Math.max(0, start + turn * 2.5 - performance.now())));
      times[turn % entrants.length].push(await millis(entrants[turn % entrants.length].port, agent));
    }
    for (const [at, { samples }] of entrants.entries())
      samples.push([0.5, 0.99].map((part) => quantile(times[at], part) - quantile(times[0], part)));
  }
  console.log("\n| Added latency, ms | Median | p99 |\n| --- | --- | --- |");
  for (const { label, samples } of entrants.slice(1))
    console.log(
      `| ${label} | ${[0, 1]
        .map((at) =>
          spread(
            samples.map((sample) => sample[at]),
            2,
          ),
        )
        .join(" | ")} |`,
    );
  agent.destroy();
  await stop();
}

async function start() {
  const firsts = [];
  for (let round = 0; round < ROUNDS; round++) {
    // The first Worker takes the process's own warming up, and the next is the one to compare with.
    const { stop, entrants } = await enter(false, ["minimal JavaScript", "no limiter", "R-LTBE"]);
    const [, bare, first] = [
      await millis(entrants[0].port),
      await millis(entrants[1].port),
      await millis(entrants[2].port),
    ];
    firsts.push(first - bare);
    await stop();
  }
  const size = readdirSync(`${ROOT}/dist`).reduce(
    (sum, file) => sum + gzipSync(readFileSync(`${ROOT}/dist/${file}`)).length,
    0,
  );
  console.log(`\nAn isolate's first request takes ${spread(firsts, 1)} ms longer than with no limiter.`);
  console.log(`The bundle is ${(size / 1024).toFixed(1)} KiB gzipped.`);
}

try {
  console.log(`Medians of ${ROUNDS} rounds, with the quartiles in brackets.`);
  for (const part of [cpu, latency, start])
    if (process.argv.length === 2 || process.argv.includes(part.name)) await part();
} finally {
  for (const cleanup of cleanups.reverse()) await cleanup();
}
