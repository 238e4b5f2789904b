// What a named origin is told of the public host, and what becomes of its redirects and its own headers.

import assert from "node:assert/strict";
import { test } from "node:test";
import { parseList } from "structured-headers";
import { start } from "./support/fleet.js";

const API = { name: "api", rate: "1000/s" };
/** Answers with the status and the headers that the request asks for, in `x-answer`. */
const handler = (request, response) => {
  const answer = (request.headers["x-answer"] ?? "{}").replaceAll("HOST", request.headers.host);
  const { status = 200, ...headers } = JSON.parse(answer);
  response.writeHead(status, headers).end("data");
};
const answering = (answer, headers) => ({ headers: { "x-answer": JSON.stringify(answer), ...headers } });

test("the origin is told the public host and scheme, and only a trusted proxy can name others", async (t) => {
  const fleet = await start(t, { trusted_proxies: "203.0.113.1", rules: API });
  const headers = {
    "x-forwarded-host": "other.example",
    "x-forwarded-proto": "https",
    forwarded: "host=other.example",
  };
  for (const request of [{ headers }, { headers, ip: "203.0.113.1" }, { ip: "203.0.113.1" }])
    await fleet.send("/", request);
  assert.deepEqual(
    fleet.origin.requests.map((request) => Object.keys(headers).map((name) => request.headers[name])),
    [["api.example.com", "http", undefined], Object.values(headers), ["api.example.com", "http", undefined]],
  );
});

test("a redirect to the origin's own name gets the public one, and no other changes", async (t) => {
  const fleet = await start(t, API, { handler });
  const redirect = async (location, status = 302) =>
    (await fleet.send("/a/b", answering({ status, location }))).headers.location;
  for (const location of ["http://HOST/next?a=1#b", "https://HOST/next?a=1#b", "//HOST/next?a=1#b"]) {
    assert.equal(await redirect(location), "http://api.example.com/next?a=1#b");
  }
  assert.equal(await redirect("http://HOST//evil.example", 201), "http://api.example.com//evil.example");
  for (const location of ["/next", "next", "https://id.example.com/?back=1", "http://127.0.0.1:1/", "http://["]) {
    assert.equal(await redirect(location), location);
  }

  await fleet.rig({ env: { RLTBE_ORIGIN: `${fleet.origin.url}/base` } });
  assert.deepEqual(
    [await redirect("http://HOST/base/next"), await redirect("/base"), await redirect("/basement")],
    ["http://api.example.com/next", "http://api.example.com/", "/basement"],
  );
});

test("RateLimit stays a list, whichever draft the origin follows", async (t) => {
  const fleet = await start(t, API, { handler });
  const names = async (answer) => {
    const { headers } = await fleet.send("/", answering(answer));
    return ["ratelimit", "ratelimit-policy"].map((name) =>
      parseList(headers[name])
        .map(([item]) => item)
        .join(),
    );
  };
  const older = { ratelimit: "limit=100, remaining=2, reset=30", "ratelimit-policy": "100;w=60" };
  assert.deepEqual(await names(older), ["api", "api"]);
  assert.deepEqual(await names({ ratelimit: '"own";r=2', "ratelimit-policy": '"own";q=9' }), ["own,api", "own,api"]);
});

test("one client's figures stay out of shared caches, unless the rules say otherwise", async (t) => {
  const fleet = await start(t, API, { handler });
  const limitHeaders = async (control, sent) => {
    const { headers } = await fleet.send("/", answering({ "cache-control": control }, sent));
    return Object.keys(headers).filter((name) => name.includes("ratelimit")).length;
  };
  for (const control of ["public, s-maxage=600", "Public", "max-age=60", "max-age=0, s-maxage=9"]) {
    assert.equal(await limitHeaders(control), 0, control);
  }
  for (const control of [
    "private, max-age=60",
    "public, max-age=0",
    "no-store",
    "no-cache, max-age=9",
    "max-age=9, s-maxage=0",
  ]) {
    assert.equal(await limitHeaders(control), 6, control);
  }
  const authorized = (control) => limitHeaders(control, { authorization: "Bearer k" });
  assert.deepEqual([await authorized("max-age=60"), await authorized("public, max-age=60")], [6, 0]);
  await fleet.rig({ env: { RLTBE_RULES: { headers: { cacheable: true }, rules: API } } });
  assert.equal(await limitHeaders("public, s-maxage=600"), 6);
});

test("a preflight's answer comes without its body", async (t) => {
  const fleet = await start(t, API, { handler });
  const asking = { origin: "https://app.example", "access-control-request-method": "GET" };
  const answer = { "access-control-allow-origin": "*", "content-length": 4 };
  const preflight = await fleet.send("/", { method: "OPTIONS", ...answering(answer, asking) });
  assert.deepEqual(
    [preflight.status, preflight.text, preflight.headers["access-control-allow-origin"]],
    [200, "", "*"],
  );
  assert.equal((await fleet.send("/", { method: "OPTIONS", ...answering(answer) })).text, "data");
});
