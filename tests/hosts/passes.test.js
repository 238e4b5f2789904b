// The three passes on each host besides the Worker that can set a cookie, and the hosts that cannot.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import http from "node:http";
import { test } from "node:test";
import { scratch } from "../support/daemon.js";
import { cookiesOf, FOR_PASSES, RLTBE } from "../support/fleet.js";
import { open, read, serve } from "../support/http.js";
import { answerTo, TURNSTILE_SECRET, turnstile } from "../support/turnstile.js";
import { envoy } from "./programs.js";
import { project } from "./project.js";

const EXPORTS = `export { default as express } from "express";
  export { default as Fastify } from "fastify";
  export { Hono } from "hono";
  export { getRequestListener } from "@hono/node-server";
  export { limiter } from "rltbe";
  export { rateLimit as forNode } from "rltbe/node";
  export { rateLimit as forHono } from "rltbe/hono";
  export { rateLimit as plugin } from "rltbe/fastify";`;
const { express, Fastify, Hono, getRequestListener, limiter, forNode, forHono, plugin } = await project([
  "express",
  "fastify",
  "hono",
  "@hono/node-server",
]).load(EXPORTS);

const env = { ...FOR_PASSES, TURNSTILE_SECRET };
const slow = { rate: "1/day", mode: "estimated" };
const RULES = [
  { name: "login", match: { path: "/login" }, key: "query:user", ...slow, count: { reset: 200 }, pass: "login" },
  { name: "pages", match: { path: "/pages" }, ...slow, pass: "challenge" },
  { name: "also-pages", match: { path: "/pages" }, ...slow, pass: "challenge" },
  { name: "sale", match: { path: "/sale" }, key: [], ...slow, pass: "admission" },
];
const OWN = { "set-cookie": "own=1", "cache-control": "public, max-age=60", "surrogate-control": "max-age=60" };

/** Each app answers with the cookies that it was sent. */
function answer(request, response) {
  response.writeHead(request.url.includes("wrong") ? 401 : 200, OWN).end(request.headers.cookie ?? "");
}

async function listen(t, handler) {
  const server = http.createServer(handler);
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return server.address().port;
}

const HOSTS = {
  Express: (t, limits) => listen(t, express().use(forNode(limits()), answer)),
  "Express, behind another limiter and a mount for other rules": (t, limits, { turnstile }) => {
    const all = { name: "all", rate: "99/s", pass: "challenge" };
    const other = forNode({ name: "other", turnstile, rules: all }, { env, log: false });
    const own = limits();
    return listen(t, express().use(other, forNode(own, { rules: ["pages", "also-pages"] }), forNode(own), answer));
  },
  async Fastify(t, limits) {
    const app = Fastify({ forceCloseConnections: true });
    await app.register(plugin, { limiter: limits() });
    app.get("/*", ({ url, headers }, reply) =>
      reply
        .code(url.includes("wrong") ? 401 : 200)
        .headers(OWN)
        .send(headers.cookie ?? ""),
    );
    await app.listen({ host: "127.0.0.1", port: 0 });
    t.after(() => app.close());
    return app.server.address().port;
  },
  Hono(t, limits) {
    const app = new Hono().use(forHono(limits()));
    app.get("*", (c) => c.text(c.req.header("cookie") ?? "", c.req.url.includes("wrong") ? 401 : 200, OWN));
    return listen(t, getRequestListener(app.fetch, { overrideGlobalObjects: false }));
  },
  async Envoy(t, _, rules, widget) {
    const address = `{ socket_address: { address: 127.0.0.1, port_value: ${widget.port} } }`;
    const cluster = `    - { name: 127.0.0.1, load_assignment: { cluster_name: turnstile, endpoints: [{ lb_endpoints: [{ endpoint: { address: ${address} } }] }] } }\n`;
    const change = (text) =>
      text.replace("  clusters:\n", `$&${cluster}`).replace("host_env_keys: [", "$&TURNSTILE_SECRET, ");
    return (await envoy(t, "filter", { origin: (await serve(t, answer)).port, rules, env, change })).port;
  },
};

for (const [name, host] of Object.entries(HOSTS)) {
  test(`${name}: each pass is earned, gives its holder a bucket, and is kept from the app and from caches`, async (t) => {
    const widget = await turnstile(t);
    const rules = { turnstile: widget.settings, rules: RULES };
    const port = await host(t, () => limiter(rules, { env, log: false }), rules, widget);
    const send = (path, headers) => open(port, path, { headers: { accept: "text/html", ...headers } }).then(read);

    const loggedIn = await send("/login?user=ada");
    const admitted = await send("/sale");
    for (const { headers } of [loggedIn, admitted]) {
      assert.deepEqual([headers["cache-control"], headers["surrogate-control"]], ["private, no-store", undefined]);
    }
    await send("/login?user=ada&wrong");
    await send("/pages");
    const challenge = await send("/pages");
    const passed = await send("/pages", answerTo(challenge.text, widget.token({ hostname: "127.0.0.1" })));
    assert.equal(passed.headers["set-cookie"].length, 2);

    for (const [path, earned, own] of [
      ["/login?user=ada", loggedIn, "own=1"],
      ["/sale", admitted, "own=1"],
      ["/pages", passed, ""],
    ]) {
      const refused = await send(path);
      assert.deepEqual([refused.status, refused.headers["content-type"]], [429, "text/html; charset=utf-8"], path);
      const held = await send(path, { cookie: cookiesOf(earned) });
      assert.deepEqual([held.status, held.text], [200, own], path);
    }
  });
}

test("a program with no secret to sign passes throws at start", () => {
  const rules = { name: "unsigned", rules: RULES.slice(-1) };
  assert.throws(() => limiter(rules, { env: { RLTBE_SECRET: "short" } }), /"sale" has a pass.*24 characters/);
});

test("a host that cannot set a cookie does not load a pass", () => {
  const folder = scratch();
  writeFileSync(`${folder}/rules.json`, JSON.stringify({ rules: RULES.slice(-1) }));
  const commands = [
    ["serve", "rules.json", "--listen", "127.0.0.1:0", "--data", "data"],
    ["check", "rules.json", "--host", "lambda-edge"],
  ];
  for (const args of commands) {
    const { status, stdout, stderr } = spawnSync(RLTBE, args, { cwd: folder, timeout: 60_000 });
    assert.notEqual(status, 0);
    assert.match(`${stdout}${stderr}`, /a cookie on the response, which this host cannot set. Leave out `pass`/);
  }
});
