// Where the package's middleware meets an app's own: auth, parsers, headers, other limiters, and the socket.

import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { test } from "node:test";
import { scratch } from "../support/daemon.js";
import { count, times } from "../support/fleet.js";
import { open, read } from "../support/http.js";
import { project } from "./project.js";

const EXPORTS = `export { default as express } from "express";
  export { default as Fastify } from "fastify";
  export { Hono } from "hono";
  export { requestId } from "hono/request-id";
  export { limiter } from "rltbe";
  export { rateLimit as forNode } from "rltbe/node";
  export { rateLimit as forHono } from "rltbe/hono";
  export { rateLimit as plugin, rateLimitHook } from "rltbe/fastify";`;
const PACKAGES = ["express", "fastify", "hono"];
const { express, Fastify, Hono, requestId, limiter, forNode, forHono, plugin, rateLimitHook } =
  await project(PACKAGES).load(EXPORTS);

let made = 0;
/** A limiter with buckets of its own. */
const limiting = (rules, options) => limiter({ name: `limiter-${made++}`, rules }, { log: false, ...options });
const statuses = async (length, send) => (await times(length, send)).map(({ status }) => status);

async function listen(t, handler) {
  const server = http.createServer(handler);
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return (path, request) => open(server.address().port, path, request).then(read);
}

test("middleware that could never find a rule's key throws at start", () => {
  const rule = (fields) => limiting([{ name: "api", rate: "9/s", ...fields }]);
  const find = () => null;
  for (const mount of [forNode, forHono, rateLimitHook]) {
    assert.throws(() => mount(rule({ key: "user" })), /"api" reads the user.*option `user`/);
    assert.throws(() => mount({ rules: { name: "api", key: "user", rate: "9/s" } }), /option `user`/);
    assert.throws(() => mount(rule({ key: "customer:id" }), { user: find }), /option `customer`/);
    assert.throws(() => mount(rule({ key: "user", missing: "skip" }), { rules: ["api"] }), /option `user`/);
    assert.throws(
      () => mount(rule({ match: { customer: { plan: "free" } } }), { rules: ["api"] }),
      /option `customer`/,
    );
    assert.throws(() => mount(rule(), { rules: ["apo"] }), /no rule named "apo". The rules are: api/);
    assert.throws(() => mount(rule(), { rules: [] }), /at least one/);
    assert.throws(() => mount(rule(), { keyGenerator: find }), /no option `keyGenerator`/);
    assert.throws(() => mount(rule(), { log: false }), /no option `log`/);
    mount(rule({ key: "user", missing: "skip" }));
    mount(rule({ key: "customer:id" }), { customer: find });
  }
});

test("fifty routes are one limiter, each with its own limit", async () => {
  const rules = Array.from({ length: 50 }, (_, at) => ({ name: `route-${at}`, key: "user", rate: `${at + 1}/day` }));
  const [limits, app] = [limiting(rules), new Hono()];
  for (const { name } of rules) app.get(`/${name}`, forHono(limits, { rules: name, user: () => 7 }), (c) => c.text(""));
  for (const at of [0, 24, 49]) assert.equal(count(await statuses(60, () => app.request(`/route-${at}`))), at + 1);
});

test("a rule that the app's mount had no user for is applied on the route, and the others only once", async () => {
  const limits = limiting([
    { name: "all", key: [], rate: "9/day" },
    { name: "user", key: "user", missing: "skip", rate: "20/day" },
  ]);
  const app = new Hono()
    .use(forHono(limits))
    .get("/", forHono(limits, { user: () => "ada" }), (c) => c.json(c.get("rltbe")));
  // One object is sent each time, as tests often do.
  const request = new Request("http://app/");
  const [, second] = await times(2, () => app.fetch(request));
  assert.match(second.headers.get("ratelimit"), /^"user";r=18;t=\d+, "all";r=7;t=\d+$/);
  assert.partialDeepStrictEqual(await second.json(), { allowed: true, limit: 9, remaining: 7 });

  const around = () => limits.fetch(request, undefined, undefined, (whole) => app.fetch(whole));
  assert.deepEqual(await statuses(8, around), [...Array(7).fill(200), 429]);
});

test("an anonymous request follows `missing`, and a `user` that fails lets nobody through", async (t) => {
  const users = {
    "/none": () => undefined,
    "/object": () => ({ id: 1 }),
    "/rejects": () => Promise.reject(new Error("no")),
  };
  const limits = limiting([{ name: "api", key: "user", missing: "unauthorized", rate: "9/s" }]);
  const limit = forNode(limits, { user: ({ url }) => users[url]() });
  const plain = await listen(t, (request, response) => limit(request, response, () => response.end()));
  const app = express().use(limit, (_, response) => response.end());
  const withExpress = await listen(
    t,
    app.use((_error, _request, response, _next) => response.status(418).end()),
  );
  const paths = [...Object.keys(users), "/?/.rltbe/", "/.rltbe/ready"];
  assert.deepEqual(await statuses(5, (at) => plain(paths[at])), [401, 500, 500, 500, 200]);
  assert.deepEqual(await statuses(5, (at) => withExpress(paths[at])), [401, 418, 418, 418, 200]);
});

test("a `user` that fails stops only the requests whose rules need it", async () => {
  const rules = [{ name: "api", match: { path: "/api/**" }, key: "user", rate: "9/s" }];
  const app = new Hono()
    .use(forHono(limiting(rules), { user: (c) => c.get("user").id }))
    .all("*", (c) => c.text(""))
    .onError((error, c) => c.text(error.name, 418));
  const preflight = {
    method: "OPTIONS",
    headers: { origin: "https://a.example", "access-control-request-method": "GET" },
  };
  const asks = [["/about"], ["/api/a", preflight], ["/api/a"], ["/.rltbe/budget?path=/api/a"]];
  assert.deepEqual(await statuses(4, (at) => app.request(...asks[at])), [200, 200, 418, 418]);
});

test("a `user` that fails degrades nobody, changes nothing in shadow, and pays the address's rate", async () => {
  for (const [action, wanted] of Object.entries({ degrade: [418, 418, 429], shadow: [200, 200, 429] })) {
    const reasons = [];
    const rules = [
      { name: "all", key: [], rate: "2/day" },
      { name: "soft", key: "user", rate: "9/s", action },
    ];
    const app = new Hono()
      .use(forHono(limiting(rules, { log: ({ reason }) => reasons.push(reason) }), { user: (c) => c.get("user").id }))
      .all("*", (c) => c.text(""))
      .onError((_, c) => c.text("", 418));
    assert.deepEqual(await statuses(3, () => app.request("/")), wanted);
    assert.ok(reasons.includes("user_failed"), action);
  }
});

test("rules on two mounts settle a shared bucket once", async () => {
  const cost = { reserve: 20, settle: "header:x-used" };
  const limits = limiting(["a", "b"].map((name) => ({ name, cost, key: [], bucket: "api", rate: "100/day" })));
  const app = new Hono()
    .use(...["a", "b"].map((name) => forHono(limits, { rules: [name] })))
    .get("/", (c) => c.text("", 200, { "x-used": "7" }));
  await app.request("/");
  assert.equal((await limits.peek("a", [])).used, 7);
});

test("a request that a later mount refuses is not billed, and is no failed attempt", async (t) => {
  const { useMemoryLedger, ...own } = await project(PACKAGES).load(`${EXPORTS} export * from "rltbe/testing";`);
  useMemoryLedger();
  for (const [mount, app] of [
    [own.forHono, (...mounts) => new Hono().use(...mounts).get("/", (c) => c.text("")).request],
    [
      own.forNode,
      (...mounts) =>
        listen(
          t,
          express().use(...mounts, (_, response) => response.end()),
        ),
    ],
  ]) {
    const limits = limiting([
      { name: "monthly", key: [], quota: "1000/month" },
      { name: "failures", key: [], rate: "3/day", count: { status: "4xx" } },
      { name: "export", key: [], rate: "2/min" },
    ]);
    const send = await app(mount(limits, { rules: ["monthly", "failures"] }), mount(limits, { rules: ["export"] }));
    assert.equal(count(await statuses(10, () => send("/"))), 2);
    await limits.flush();
    assert.deepEqual([(await limits.peek("monthly", [])).used, (await limits.peek("failures", [])).used], [2, 0]);
  }
});

test("rules on two mounts pay a shared bucket once, at the highest cost", async () => {
  for (const order of [
    ["reads", "exports"],
    ["exports", "reads"],
  ]) {
    const limits = limiting(
      Object.entries({ reads: 1, exports: 10 }).map(([name, cost]) => ({
        name,
        cost,
        key: [],
        bucket: "api",
        rate: "100/day",
      })),
    );
    const app = new Hono()
      .use(...order.map((name) => forHono(limits, { rules: [name] })))
      .get("/", (c) => c.json(c.get("rltbe").remaining));
    assert.deepEqual(await times(2, async () => (await app.request("/")).json()), [90, 80]);
  }
});

test("a rule that an operator adds applies once at mounts that pick their rules, and waits for the user", async () => {
  const own = ["a", "b"].map((name) => ({ name, key: [], rate: "99/day" }));
  const added = [
    { name: "hurried", key: [], rate: "5/day" },
    { name: "each", key: "user", rate: "2/day" },
  ];
  const limits = limiting(own, { env: { RLTBE_RULES: { name: `limiter-${made}`, rules: [...own, ...added] } } });
  const app = new Hono()
    .use(forHono(limits, { rules: ["a"] }), forHono(limits, { rules: ["b"], user: (c) => c.req.query("user") }))
    .get("/", (c) => c.text(""));
  assert.deepEqual(await statuses(6, (at) => app.request(`/?user=${"aaabbc"[at]}`)), [200, 200, 429, 200, 200, 429]);
});

test("`address` is used in Node, from the middleware or from its limiter", async (t) => {
  const rules = [{ name: "api", rate: "1/day" }];
  for (const limit of [
    forNode(limiting(rules), { address: (request) => request.headers["x-real-ip"] }),
    forNode(limiting(rules, { address: (request) => request.headers.get("x-real-ip") })),
  ]) {
    const send = await listen(
      t,
      express().use(limit, (_, response) => response.end()),
    );
    assert.deepEqual(
      await statuses(3, (at) => send("/", { headers: { "x-real-ip": `192.0.2.${at % 2}` } })),
      [200, 200, 429],
    );
  }
});

test("a limiter's own `customer` gets a standard request from Express too", async (t) => {
  const customer = (request) => ({ id: request.headers.get("x-key") });
  const limits = limiting([{ name: "api", key: "customer:id", rate: "1/day" }], { customer });
  const send = await listen(
    t,
    express().use(forNode(limits), (_, response) => response.end()),
  );
  assert.deepEqual(await statuses(3, (at) => send("/", { headers: { "x-key": `k${at % 2}` } })), [200, 200, 429]);
});

test("a second limiter keeps what the first says of a request, and a client's own word is still removed", async (t) => {
  const soft = (name, rate) => limiting([{ name, key: [], rate, action: "degrade" }]);
  const two = () => [soft("first", "1/day"), soft("second", "2/day")];
  const hono = new Hono()
    .use(...two().map((limits) => forHono(limits)))
    .get("/", (c) => c.json([c.req.header("rltbe-degraded"), c.get("rltbe").degraded]));
  const app = express().use(...two().map((limits) => forNode(limits)), (request, response) =>
    response.json([request.headers["rltbe-degraded"], request.rltbe.degraded]),
  );
  const [forged, send] = [{ headers: { "rltbe-degraded": "forged" } }, await listen(t, app)];
  const wanted = [null, "first", "first, second"].map((names) => [names, names]);
  assert.deepEqual(await times(3, async () => (await hono.request("/", forged)).json()), wanted);
  assert.deepEqual(await times(3, async () => (await send("/", forged)).json), wanted);
});

test("two mounts each read the body, and the handler still gets it", async (t) => {
  const limits = limiting(["a", "b"].map((name) => ({ name, key: `body:${name}`, missing: "reject", rate: "1/day" })));
  const mounts = ["a", "b"].map((name) => forNode(limits, { rules: [name] }));
  const send = await listen(
    t,
    express().use(...mounts, express.json(), (request, response) => response.json(request.body)),
  );
  const post = (a) =>
    send("/", { method: "POST", headers: { "content-type": "application/json" }, body: `{"a":${a},"b":1}` });
  assert.deepEqual([(await post(1)).json, (await post(2)).json["violated-policies"]], [{ a: 1, b: 1 }, ["b"]]);
});

test("Hono: a body that earlier middleware has read", async () => {
  const post = (read, rule) => {
    const app = new Hono()
      .use((c, next) => read(c.req).then(next))
      .use(forHono(limiting([{ name: "api", rate: "1/day", count: { status: 200 }, ...rule }])))
      .post("/", (c) => c.text("done"));
    return (body) => app.request("/", { method: "POST", body, headers: { "rltbe-shadow": "forged" } });
  };
  const byAccount = { key: "body:account" };
  const raw = (req) => req.raw.text();
  assert.deepEqual(await statuses(2, post(raw, { key: [] }).bind(null, "text")), [200, 429]);
  assert.match(
    await (await post(raw, byAccount)("account=a")).text(),
    /earlier middleware has read it through `c.req.raw`/,
  );

  const multipart = (account) => {
    const form = new FormData();
    form.set("account", account);
    form.set("picture", new Blob(["bytes"]));
    return form;
  };
  for (const parse of [(req) => req.formData(), (req) => req.parseBody()]) {
    for (const form of [multipart, (account) => new URLSearchParams({ account })]) {
      const send = post(parse, byAccount);
      assert.deepEqual(await statuses(3, (at) => send(form("aba"[at]))), [200, 200, 429]);
    }
  }
});

test("Hono: a refusal has the headers of earlier middleware, and its own win", async () => {
  for (const set of [(c, ...header) => c.header(...header), (c, ...header) => c.res.headers.set(...header)]) {
    const app = new Hono()
      .use(requestId(), (c, next) => {
        set(c, "cache-control", "public");
        set(c, "set-cookie", "a=1");
        return next();
      })
      .use(forHono(limiting([{ name: "api", key: [], rate: "1/day" }])));
    const [, { status, headers }] = await times(2, () => app.request("/", { headers: { "x-request-id": "abc" } }));
    const seen = ["x-request-id", "set-cookie", "cache-control"].map((name) => headers.get(name));
    assert.deepEqual([status, ...seen], [429, "abc", "a=1", "no-store"]);
  }
});

test("on a Unix socket, the proxy names the client", async (t) => {
  for (const [trusted, trusted_proxies, hops] of [
    [false, [], ""],
    ["loopback", [], ""],
    [false, ["10.0.0.0/8"], ", 10.0.0.1"],
  ]) {
    const limit = forNode(
      { name: `limiter-${made++}`, trusted_proxies, rules: { name: "api", rate: "1/day" } },
      { log: false },
    );
    const socketPath = `${scratch()}/app.sock`;
    const server = express()
      .set("trust proxy", trusted)
      .use(limit, (_, response) => response.end())
      .listen(socketPath);
    t.after(() => server.close().closeAllConnections());
    const from = async (at) => {
      const headers = { "x-forwarded-for": `198.51.100.${at}, 192.0.2.${at % 2}${hops}` };
      return read((await once(http.get({ socketPath, headers }), "response"))[0]);
    };
    assert.deepEqual(await statuses(4, from), [200, 200, 429, 429]);
  }
});

test("Fastify: the plugin limits routes made before and after it, after the app's auth, under `inject`", async () => {
  const limits = limiting([{ name: "api", key: ["user", "body:kind"], rate: "1/day" }]);
  const app = Fastify()
    .post("/before", async (request) => request.rltbe)
    .addHook("preHandler", async (request) => Object.assign(request, { user: request.headers["x-user"] }))
    .register(plugin, { limiter: limits, user: (request) => request.user })
    .register(plugin, { limiter: limits, user: (request) => request.user })
    .post("/after", async (request) => request.rltbe);
  const ask = async (url, user, kind) =>
    (await app.inject({ method: "POST", url, headers: { "x-user": user }, payload: { kind } })).statusCode;
  const seen = [
    await ask("/before", "a", 1),
    await ask("/after", "a", 1),
    await ask("/after", "b", 1),
    await ask("/after", "a", 2),
  ];
  assert.deepEqual(seen, [200, 429, 200, 200]);
  const mine = Fastify()
    .addHook("preHandler", async (request) => Object.assign(request, { user: "ada" }))
    .register(plugin, { limiter: limiting([{ name: "own", key: "user", rate: "5/day" }]), user: ({ user }) => user })
    .get("/", async () => "");
  await mine.inject("/");
  assert.equal((await mine.inject("/.rltbe/budget")).json().budgets[0].remaining, 4);
  await assert.rejects(async () => await Fastify().register(plugin, {}), /Give the plugin `limiter`/);
});

test("Fastify: the plugin can be registered twice under a prefix, once before the body is parsed", async () => {
  const limiter = limiting([
    { name: "ip", rate: "2/day" },
    { name: "user", key: "user", rate: "9/day" },
  ]);
  const routes = async (app) =>
    app
      .register(plugin, { limiter, rules: ["ip"], logLevel: "warn" })
      .register(plugin, { limiter, user: () => "ada" })
      .post("/a", async () => "");
  const app = Fastify().register(routes, { prefix: "/v1/" });
  const post = () =>
    app.inject({ method: "POST", url: "/v1/a", headers: { "content-type": "application/json" }, payload: "{" });
  assert.deepEqual(
    (await times(3, post)).map(({ statusCode }) => statusCode),
    [400, 400, 429],
  );
});

test("Fastify: the address is the framework's, unless it trusts everyone", async () => {
  for (const [trustProxy, wanted] of [
    [false, 2],
    [true, 2],
    ["127.0.0.1", 6],
  ]) {
    const app = Fastify({ trustProxy }).register(plugin, { limiter: limiting([{ name: "api", rate: "2/day" }]) });
    const from = (at) =>
      app.inject({ url: "/", headers: { "x-forwarded-for": `198.51.100.${at}, 192.0.2.${at % 3}` } });
    assert.equal(
      count(
        (await times(12, from)).map(({ statusCode }) => statusCode),
        404,
      ),
      wanted,
      `${trustProxy}`,
    );
  }
});

test("after a trap, only the mounts and the calls of strict rules are refused", async (t) => {
  t.mock.timers.enable({ apis: ["Date"], now: Date.now() });
  const trapping = await project(PACKAGES).withTrap().load(EXPORTS);
  const events = [];
  const rules = [
    { name: "loose", key: "user", rate: "9/s" },
    { name: "strict", key: "user", missing: "unauthorized", rate: "9/s" },
  ];
  const limits = trapping.limiter({ rules }, { log: ({ event }) => events.push(event) });
  const app = new trapping.Hono();
  for (const { name } of rules) {
    app.get(`/${name}`, trapping.forHono(limits, { rules: [name], user: () => "ada" }), (c) => c.json(c.get("rltbe")));
  }
  const trapped = await app.request("/loose", { headers: { "rltbe-trap": "now" } });
  assert.partialDeepStrictEqual(await trapped.json(), { allowed: true, remaining: null });
  assert.equal((await app.request("/strict")).status, 503);
  const allows = async (...call) => (await limits.limit(...call)).allowed;
  assert.deepEqual([await allows("loose", "ada"), await allows(["loose", "strict"], "ada")], [true, false]);
  await assert.rejects(limits.limit("loose", undefined), /missing or empty/);
  assert.ok(events.includes("wasm_failed"));
});
