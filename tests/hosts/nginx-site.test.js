// What only the nginx file has to get right: a site's own locations, which nginx lets undo much of a server's settings.

import assert from "node:assert/strict";
import { PassThrough } from "node:stream";
import { test } from "node:test";
import { remaining } from "../support/fleet.js";
import { open, read, serve } from "../support/http.js";
import { BALANCER, GATEWAYS, server } from "./programs.js";

const ADA = "127.0.0.2";

/** `locations` is a function of the origin's URL. */
async function site(t, rule, locations = () => "") {
  const origin = await serve(t, ({ url }, response) => response.writeHead(url === "/forbidden" ? 403 : 200).end(url));
  const limiter = await server(t, { trusted_proxies: [BALANCER], rules: { name: "all", key: "path", ...rule } });
  const change = (text) => text.replace("location / { proxy_pass", (last) => `${locations(origin.url)} ${last}`);
  const port = await GATEWAYS.nginx(t, { origin: origin.port, limiter: limiter.port, change });
  return { origin, port, send: (path, request) => open(port, path, { localAddress: ADA, ...request }).then(read) };
}

test("a location's own auth_request, satisfy, error_page and redirects work, and each request pays once", async (t) => {
  const { send } = await site(
    t,
    { rate: "2/day" },
    (url) => `
      location = /login-check { internal; if ($http_cookie = "") { return 401; } return 204; }
      location /own-auth { auth_request /login-check; proxy_pass ${url}; }
      location /satisfy { satisfy any; allow ${ADA}; deny all; auth_request /login-check; proxy_pass ${url}; }
      location /pages { error_page 403 404 429 /oops; proxy_set_header X-Own 1; add_header X-Own 1; proxy_pass ${url}; }
      location /app { try_files /none @app; }
      location @app { proxy_pass ${url}; }
      location /moved { return 301 /app; }`,
  );
  for (const [path, status, headers] of [
    ["/own-auth", 200, { cookie: "session=1" }],
    ["/own-auth/stranger", 401],
    ["/satisfy", 200],
    ["/pages", 200],
    ["/app", 200],
    ["/forbidden", 403],
    ["/moved", 301],
  ]) {
    const answers = [await send(path, { headers }), await send(path, { headers }), await send(path, { headers })];
    assert.deepEqual(
      answers.map((answer) => `${answer.status} ${remaining(answer)}`),
      [`${status} 1`, `${status} 0`, "429 0"],
      path,
    );
    assert.deepEqual(answers[2].json["violated-policies"], ["all"]);
  }
  assert.equal((await send("/satisfy/other", { localAddress: "127.0.0.3" })).status, 401);
  assert.equal((await send("/moved/on")).headers.location, "/app");
});

test("the origin gets the client's true address and scheme, which only a trusted proxy can name", async (t) => {
  const { origin, send } = await site(t, { rate: "9/day" });
  const headers = { "x-forwarded-for": "203.0.113.7", "x-forwarded-proto": "https" };
  for (const localAddress of [ADA, BALANCER]) await send("/", { headers, localAddress });
  assert.deepEqual(
    origin.requests.map(({ headers }) => `${headers["x-forwarded-for"]} ${headers["x-forwarded-proto"]}`),
    [`${ADA} http`, "203.0.113.7 https"],
  );
});

test("an upload is refused before it has come, and a client cannot reach the internal locations", async (t) => {
  const { origin, port, send } = await site(t, { rate: "1/day" });
  assert.equal((await send("/upload", { method: "POST", body: "x".repeat(500_000) })).status, 200);
  assert.equal(origin.requests[0].body.length, 500_000);
  for (const headers of [{ "content-length": 900_000_000 }, {}]) {
    const body = new PassThrough();
    body.write("x".repeat(20_000));
    const refusal = await read(await open(port, "/upload", { method: "POST", headers, body }));
    assert.deepEqual([refusal.status, refusal.json["violated-policies"]], [429, ["all"]]);
    body.destroy();
  }
  assert.deepEqual([(await send("/.rltbe-refusal")).status, (await send("/.rltbe-auth")).status], [404, 404]);
});

test("a refusal that is too large for a header keeps its status and its wait", async (t) => {
  for (const [length, sent] of [
    [20_000, 20_000],
    [40_000, 0],
  ]) {
    const refusal = { content_type: "text/plain", body: "x".repeat(length) };
    const { send } = await site(t, { rate: "1/day", status: 402, refusal });
    await send("/");
    const { status, text, headers } = await send("/");
    assert.deepEqual([status, text.length, headers["retry-after"] > 0], [402, sent, true]);
  }
});
