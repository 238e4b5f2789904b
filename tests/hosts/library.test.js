// The package inside Workers of one's own, in workerd.

import assert from "node:assert/strict";
import { test } from "node:test";
import { gunzipSync, gzipSync } from "node:zlib";
import { scratch } from "../support/daemon.js";
import { ADMIN, modules, remaining, TOKENS, workerd } from "../support/fleet.js";
import { eventually, open, read, serve } from "../support/http.js";
import { project } from "./project.js";

const here = project(["hono"]);
const LEDGER = {
  bindings: { RLTBE_SECRET: "s", ...TOKENS },
  durableObjects: { RLTBE_LEDGER: { className: "Ledger", useSQLite: true } },
};
const sender = (port) => (path, request) =>
  open(port, path, { ...request, headers: { "cf-connecting-ip": "192.0.2.1", ...request?.headers } }).then(read);
const post = (body) => ({
  method: "POST",
  body: JSON.stringify(body),
  headers: { "content-type": "application/json" },
});

async function run(t, code, options, from = here) {
  const { ports, ...rest } = await workerd(t, [{ name: "app", ...from.worker(code), ...options }]);
  return Object.assign(sender(ports[0]), rest);
}

/** The same handler behind each way in. */
const WAYS = {
  proxy: (rules) => `import { proxy } from "rltbe";
    const limits = proxy(${rules});
    export default { fetch: (request, env, ctx) => limits.fetch(request, { ...env, RLTBE_ORIGIN: env.BACK }, ctx) };
    export const Back = { fetch: handle };`,
  limiter: (rules) => `import { limiter } from "rltbe";
    const limits = limiter(${rules});
    export default { fetch: (request, env, ctx) => limits.fetch(request, env, ctx, handle) };
    export const Back = { fetch: handle };`,
  hono: (rules) => `import { Hono } from "hono";
    import { rateLimit } from "rltbe/hono";
    export default new Hono().use(rateLimit(${rules})).all("*", (c) => handle(c.req.raw));
    export const Back = { fetch: handle };`,
};
const USED = JSON.stringify({ used: 7 });
const HANDLE = `export { Ledger } from "rltbe";
  async function handle(request) {
    const headers = { "content-encoding": "gzip", "content-type": "application/json" };
    if (request.url.endsWith("/encoded")) return new Response(new Uint8Array([${[...gzipSync(USED)]}]), { headers, encodeBody: "manual" });
    if (request.url.endsWith("/plain")) return new Response(${JSON.stringify(USED)}, { headers });
    return Response.json({ body: await request.text(), shadow: request.headers.get("rltbe-shadow") }, { status: request.url.endsWith("/wrong") ? 401 : 200 });
  }`;
const BACK = { serviceBindings: { BACK: { name: "app", entrypoint: "Back" } } };

for (const [way, code] of Object.entries(WAYS)) {
  const start = (t, rules, from) => run(t, code(JSON.stringify(rules)) + HANDLE, { ...LEDGER, ...BACK }, from);

  test(`${way}: bodies, counted statuses, the ledger and the routes work`, async (t) => {
    const login = {
      name: "login",
      key: "body:email",
      rate: "2/day",
      count: { status: 401 },
      mode: "exact",
      on_ledger_error: "refuse",
    };
    const send = await start(t, { rules: login });
    const good = await send("/right", { ...post({ email: "a" }), headers: { "rltbe-shadow": "forged" } });
    assert.deepEqual(good.json, { body: '{"email":"a"}', shadow: null });
    assert.deepEqual(
      [(await send("/right", post({ email: "a" }))).status, (await send("/right", post({ email: "a" }))).status],
      [200, 200],
    );
    const wrong = async () => (await send("/wrong", post({ email: "b" }))).status;
    assert.deepEqual([await wrong(), await wrong(), await wrong()], [401, 401, 429]);
    assert.match((await send("/.rltbe/metrics", { headers: ADMIN })).text, /denied_total\{rule="login"\} 1/);
  });

  test(`${way}: a gzip response is encoded once, and read for its cost`, async (t) => {
    const used = {
      name: "used",
      match: { path: "/used/*" },
      key: "path",
      rate: "100/day",
      cost: { reserve: 1, settle: "json:used" },
    };
    const send = await start(t, { rules: [{ name: "all", rate: "999/day" }, used] });
    for (const path of ["/encoded", "/plain", "/used/encoded", "/used/plain"]) {
      const { bytes, headers } = await send(path, { headers: { "accept-encoding": "gzip" } });
      assert.deepEqual([`${gunzipSync(bytes)}`, headers["content-encoding"]], [USED, "gzip"], path);
      if (path.startsWith("/used")) assert.equal(remaining(await send(path)), 92, path);
    }
  });

  test(`${way}: the fallback stands in after a trap, and the Wasm comes back`, async (t) => {
    const send = await start(
      t,
      { fallback: "open", rules: { name: "api", rate: "9/s" } },
      project(["hono"]).withTrap(),
    );
    const trapped = await send("/", { method: "POST", body: "whole", headers: { "rltbe-trap": "after-reading" } });
    assert.deepEqual([trapped.json.body, trapped.headers["x-ratelimit-strategy"]], ["whole", "fallback"]);
    await eventually(async () => (await send("/")).headers["x-ratelimit-limit"] === "9");
  });

  test(`${way}: bad rules stop the Worker from starting, and say why`, async (t) => {
    const starting = start(
      { after: (stop) => t.after(() => stop().catch(() => {})) },
      { rules: { name: "api", rate: "1/s", brust: 2 } },
    );
    await assert.rejects(starting, /did you mean `burst`/);
  });
}

test("Hono: a body that earlier middleware read, and a fetched response", async (t) => {
  const origin = await serve(t);
  const send = await run(
    t,
    `import { Hono } from "hono";
    import { rateLimit } from "rltbe/hono";
    export default new Hono()
      .use("/read", async (c, next) => c.req.json().then(next))
      .use(rateLimit({ rules: [{ name: "all", rate: "9/day" }, { name: "email", match: { method: "POST" }, key: "body:email", rate: "1/day" }] }))
      .get("/fetched", () => fetch("${origin.url}"))
      .post("*", async (c) => c.json(await c.req.json()));`,
  );
  assert.deepEqual((await send("/read", post({ email: "a" }))).json, { email: "a" });
  assert.equal((await send("/unread", post({ email: "a" }))).status, 429);
  assert.equal((await send("/fetched")).headers.ratelimit.match(/"all";r=7/g).length, 1);
});

test("a program's own lookup runs after the cheap rules, and its failure is a 503", async (t) => {
  const send = await run(
    t,
    `import { limiter } from "rltbe";
    let lookups = 0;
    const limits = limiter(
      { rules: [{ name: "ip", rate: "4/day" }, { name: "plan", key: "customer:id", missing: "unauthorized", rate: "1/day" }] },
      { customer: async (request, env) => (lookups++, { "/ada": { id: env.ID }, get "/down"() { throw new Error("down"); } })[new URL(request.url).pathname] },
    );
    export default { fetch: (request, env, ctx) => request.method === "PUT" ? Response.json(lookups) : limits.fetch(request, env, ctx, () => new Response()) };`,
    { bindings: { ID: "ada" } },
  );
  const seen = [];
  for (const path of ["/ada", "/ada", "/down", "/x", "/x", "/x", "/x"]) seen.push((await send(path)).status);
  assert.deepEqual([seen, (await send("/", { method: "PUT" })).json], [[200, 429, 503, 401, 401, 429, 429], 5]);
});

test("over a service binding, limiters keep apart by name, and a charge is settled in every mode", async (t) => {
  const rules = (name, size) => ({
    name,
    rules: [
      { name: "calls", key: "user", rate: "50/day" },
      { name: "tokens", key: "user", cost: { reserve: 10, settle: "header:x" }, ...size },
    ],
  });
  const sizes = {
    estimated: { rate: "100/day" },
    synced: { rate: "100/day", mode: "synced" },
    exact: { rate: "100/day", mode: "exact" },
    "exact-too": { rate: "100/day", mode: "exact" },
    quota: { quota: "100/month" },
  };
  const made = Object.entries(sizes).map(([name, size]) => `limiter(${JSON.stringify(rules(name, size))});`);
  const limits = here.worker(
    `import { limiter } from "rltbe"; export { Ledger, LimiterService } from "rltbe"; ${made.join("")} export default {};`,
  );
  const script = `export default { async fetch(request, env) {
    const { question, name, costs } = await request.json();
    try {
      const { settle, ...decision } = await env.LIMITS.check(question, name);
      for (const cost of costs) await settle(cost);
      return Response.json(decision);
    } catch (error) { return Response.json(error.message); }
  } }`;
  const { ports } = await workerd(t, [
    {
      name: "caller",
      modules: true,
      script,
      serviceBindings: { LIMITS: { name: "limits", entrypoint: "LimiterService" } },
    },
    { name: "limits", ...limits, ...LEDGER },
  ]);
  const ask = async (name, costs = [], question = { endpoint: "/send", user_id: "ada" }) =>
    (await sender(ports[0])("/", post({ question, name, costs }))).json;
  const left = ({ headers }) => headers.RateLimit.match(/\d+(?=;t)/g).map(Number);
  for (const name of Object.keys(sizes)) {
    assert.deepEqual(left(await ask(name, [30, 99])), [49, 90], name);
    assert.deepEqual(left(await ask(name, [0])), [48, 60], name);
    assert.deepEqual(left(await ask(name, [65])), [47, 60], name);
    const { allowed, violated, retry_after } = await ask(name, [0]);
    assert.deepEqual([allowed, violated, retry_after > 0], [false, ["tokens"], true], name);
  }
  assert.match(await ask("other"), /no limiter named other/);
  assert.match(await ask("exact", [], { path: "/" }), /unknown field `path`/);
  assert.match(await ask("exact", [-1], { endpoint: "/", user_id: "bob" }), /A cost is a number/);
});

test("a call with no `env` uses the Worker's ledger, as do `limit` and `peek` over a service binding", async (t) => {
  const rules = { rules: [{ name: "monthly", key: "user", quota: "100000/month", mode: "synced" }] };
  const limits = here.worker(`import { limiter } from "rltbe";
    export { Ledger, LimiterService } from "rltbe";
    const limits = limiter(${JSON.stringify(rules)});
    export default { async fetch() {
      await limits.limit("monthly", "ada");
      await limits.check({ endpoint: "/", user_id: "ada", cost: 2 });
      return new Response();
    } };`);
  const script = `export default { async fetch(request, env) {
    await env.APP.fetch("http://app/");
    await (await env.LIMITS.limit("monthly", "ada", { cost: 9 })).settle(4);
    const empty = await env.LIMITS.limit("monthly", "").catch((error) => error.message);
    await env.APP.fetch("http://app/");
    return Response.json([(await env.LIMITS.peek("monthly", "ada")).used, empty]);
  } }`;
  const serviceBindings = { LIMITS: { name: "limits", entrypoint: "LimiterService" }, APP: "limits" };
  const ready = { ...modules("worker", false), bindings: { ...LEDGER.bindings, RLTBE_RULES: rules } };
  const durableObjects = { RLTBE_LEDGER: { ...LEDGER.durableObjects.RLTBE_LEDGER, scriptName: "limits" } };
  const { ports } = await workerd(t, [
    { name: "caller", modules: true, script, serviceBindings },
    { name: "limits", ...limits, ...LEDGER },
    { name: "reader", ...ready, durableObjects },
  ]);
  const [used, empty] = (await sender(ports[0])("/")).json;
  assert.equal(used, 10);
  assert.match(empty, /missing or empty/);
  // The last charges are reported after the response, which takes the runtime's own `waitUntil`.
  const usage = () => sender(ports[2])("/.rltbe/usage?rule=monthly", { headers: ADMIN });
  await eventually(async () => (await usage()).json.usage[0].used === 10);
});

test("the package's ledger opens what the ready-made Worker stored", async (t) => {
  const rules = { rules: { name: "monthly", quota: "5/month", on_ledger_error: "refuse" } };
  const [origin, resourcePersistencePath] = [await serve(t), scratch()];
  const ready = {
    ...modules("worker", false),
    bindings: { ...LEDGER.bindings, RLTBE_RULES: rules, RLTBE_ORIGIN: origin.url },
  };
  const seen = [];
  for (const worker of [ready, here.worker(WAYS.hono(JSON.stringify(rules)) + HANDLE)]) {
    const { ports, stop } = await workerd(t, [{ name: "app", ...LEDGER, ...worker }], { resourcePersistencePath });
    for (const _ of [1, 2]) seen.push(remaining(await sender(ports[0])("/")));
    await stop();
  }
  assert.deepEqual(seen, [4, 3, 2, 1]);
});
