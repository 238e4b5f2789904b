// What a released program relies on. record.js runs these against the release, and released.test.js
// against the current build.

import { execFileSync, spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { ADMIN, start, TOKENS } from "../support/fleet.js";
import { token } from "../support/jwt.js";

const cwd = import.meta.dirname;
const OBJECTS = ["totals", ...Array.from({ length: 16 }, (_, shard) => `keys-${shard}`)];
const post = (body, headers) => ({ method: "POST", body: JSON.stringify(body), headers });
const asJson = { "content-type": "application/json" };
const withKey = (key, more) => ({ headers: { "x-api-key": key, ...more } });

export function serving(t, { build, command }) {
  const handler = (_, response) => response.writeHead(200, { "x-used": 7 }).end("ok");
  const rules = `${execFileSync(command, ["json", "rules/served.yaml"], { cwd })}`;
  const bindings = { ...TOKENS, JWT_SECRET: "jwt-secret" };
  return start(t, rules, { build, handler, bindings, ledger: true, kv: true });
}

export const login = ["/login", post({ email: "ada@example.com" }, asJson)];
const REQUESTS = [
  ["/health"],
  ...Array(3).fill(["/v1/items", withKey("a", { origin: "https://app.example.com", "rltbe-degraded": "forged" })]),
  ["/v1/items", withKey("b", { authorization: `Bearer ${token({ plan: "pro" }, "jwt-secret")}` })],
  ["/", { ip: "10.0.0.1", headers: { "x-forwarded-for": "198.51.100.7" } }],
  ["/", { ip: "240.0.0.1", headers: { "cf-connecting-ipv6": "2001:db8::1" } }],
  ...Array(3).fill(login),
  ["/login", post({}, asJson)],
  ["/report", { headers: { "x-cost": "4" } }],
  ...Array(2).fill(["/search"]),
  ["/chat"],
  ["/.rltbe/budget?path=/v1/items", withKey("a", { origin: "https://app.example.com" })],
  ["/.rltbe/budget", { method: "OPTIONS", headers: { "access-control-request-headers": "x-api-key" } }],
  ...Array(3).fill(["/.rltbe/check", post({ endpoint: "/jobs", user_id: 7, request_id: "r", ip: "::1" }, ADMIN)]),
  ["/.rltbe/check", post({ endpoint: "/", headers: { "CF-Connecting-IP": "198.51.100.7" }, cost: 5 }, ADMIN)],
  ["/.rltbe/check", post({ endpoint: "nowhere" }, ADMIN)],
  ["/.rltbe/lookup", post({ endpoint: "/v1/items", headers: { "x-api-key": "a" } }, ADMIN)],
  ["/.rltbe/metrics", { headers: ADMIN }],
  ["/.rltbe/metrics"],
  ["/.rltbe/metrics", post({}, ADMIN)],
  ["/.rltbe/nothing"],
  ["/.rltbe/rules", { headers: ADMIN }],
  ["/.rltbe/rules", { ...post({ rules: { name: "live", rate: "1/s" } }, ADMIN), method: "PUT" }],
  ["/.rltbe/rules", { ...post({ rules: [] }, { ...ADMIN, "if-match": '"0"' }), method: "PUT" }],
  ["/.rltbe/rollback", { method: "POST", headers: ADMIN }],
  ["/.rltbe/rules", { method: "DELETE", headers: ADMIN }],
  ["/.rltbe/deploy", { method: "POST", headers: ADMIN, body: "limit=100;burst=20" }],
];

/** Each response, and the headers of ours that the origin got. */
export async function converse(fleet) {
  const exchanges = [];
  for (const [path, request = {}] of REQUESTS) {
    const before = fleet.origin.requests.length;
    const response = await fleet.send(path, request);
    const { date, connection, "keep-alive": _, "content-length": __, ...headers } = response.headers;
    const seen = Object.entries(fleet.origin.requests[before]?.headers ?? {});
    exchanges.push({
      request: `${request.method ?? "GET"} ${path}`,
      status: response.status,
      headers,
      body: /json/.test(headers["content-type"]) ? response.json : response.text,
      origin: Object.fromEntries(seen.filter(([name]) => name.startsWith("rltbe-"))),
    });
  }
  return exchanges;
}

async function sql(fleet, name, body) {
  const namespace = await fleet.miniflare.getDurableObjectNamespace("RLTBE_LEDGER", "ledger");
  const response = await namespace
    .get(namespace.idFromName(name))
    .fetch("https://ledger/sql", { method: "POST", body });
  return response.json();
}

const config = (fleet) => fleet.miniflare.getKVNamespace("RLTBE_CONFIG", "isolate-0");

/** The KV entry, and each ledger object as SQL. */
export async function dump(fleet) {
  const literal = (value) => (typeof value === "string" ? `'${value.replaceAll("'", "''")}'` : value);
  const ledger = {};
  for (const object of OBJECTS) {
    const ours = "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND substr(name, 1, 1) != '_'";
    for (const table of await sql(fleet, object, ours)) {
      const rows = await sql(fleet, object, `SELECT * FROM ${table.name}`);
      const inserts = rows.map((row) => `INSERT INTO ${table.name} VALUES (${Object.values(row).map(literal)})`);
      ledger[object] = [...(ledger[object] ?? []), table.sql, ...inserts];
    }
  }
  return { ledger, kv: await (await config(fleet)).get("rules") };
}

export async function restore(fleet, { ledger, kv }) {
  for (const [object, statements] of Object.entries(ledger)) await sql(fleet, object, statements.join(";"));
  await (await config(fleet)).put("rules", kv);
}

/** The exit status and output of each call of the command. */
export function commands(command) {
  const eitherWay = [
    ...readdirSync(`${cwd}/rules`).map((file) => `check rules/${file}`),
    "explain rules/served.yaml /v1/items -H x-api-key:a --claim plan=pro",
    "explain rules/regional.yaml / -H cf-connecting-ip:192.0.2.9 --country DE",
    "replay rules/served.yaml access.log",
    "simulate --rate 10/s --isolates 4 --shape pool8 --duration 20s --seeds 2",
    "simulate --rate 10/s --isolates 4 --mode synced --duration 20s --seeds 2",
    "import nginx nginx.conf",
  ];
  const lines = [
    ...eitherWay,
    ...eitherWay.map((line) => `${line} --json`),
    "json rules/saas.yaml",
    "check access.log",
  ];
  return lines.map((line) => {
    const { status, stdout } = spawnSync(command, line.split(" "), { cwd, encoding: "utf8" });
    // The time of day is the one thing that differs from run to run.
    const output = stdout.replace(/\d{4}-\d\d-\d\dT[\d:]+Z/g, (time) => (line.startsWith("explain") ? "TIME" : time));
    return { line, status, output: line.includes("json") && output.startsWith("{") ? JSON.parse(output) : output };
  });
}
