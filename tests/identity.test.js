// Keys and tiers from verified tokens, and keys from bodies.

import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { Readable } from "node:stream";
import { test } from "node:test";
import zlib from "node:zlib";
import { START, start } from "./support/fleet.js";
import { eventually } from "./support/http.js";
import { bearer, token } from "./support/jwt.js";

const rsa = generateKeyPairSync("rsa", { modulusLength: 2048 });
const ec = generateKeyPairSync("ec", { namedCurve: "P-256" });
const SECRET = "a secret of at least thirty-two bytes";
const claims = {
  sub: "ada",
  iss: "https://id.example.com",
  aud: ["api", "web"],
  exp: START / 1000 + 60,
  app: { plan: "paid" },
};
const TIERED = {
  jwt: {
    secret: "JWT_SECRET",
    keys: [
      { ...rsa.publicKey.export({ format: "jwk" }), kid: "r1", use: "sig" },
      ec.publicKey.export({ format: "jwk" }),
    ],
    issuer: claims.iss,
    audience: "api",
    cookie: "session",
  },
  rules: {
    name: "api",
    key: "claim:sub",
    rate: "100/day",
    tiers: { name: "paid", match: { claim: { "app.plan": "paid" } }, rate: "900/day" },
  },
};
const budget = ({ headers }) => `${headers["x-ratelimit-remaining"]}/${headers["x-ratelimit-limit"]}`;

test("a token signed in any of the three ways gets its subject's bucket and tier", async (t) => {
  const fleet = await start(t, TIERED, { bindings: { JWT_SECRET: SECRET } });
  const requests = [SECRET, rsa.privateKey, ec.privateKey].map((key) => bearer(token(claims, key)));
  requests.push({ headers: { authorization: "junk", cookie: `session=${token(claims, SECRET)}` } }, requests[1]);
  const seen = [];
  for (const [at, request] of requests.entries())
    seen.push(budget(await fleet.send("/", { ...request, ip: `10.0.0.${at}` })));
  assert.deepEqual(seen, ["899/900", "898/900", "897/900", "896/900", "895/900"]);
  await fleet.at(60);
  assert.equal(budget(await fleet.send("/", requests[1])), "99/100");
});

test("a token that fails counts as absent, and still reaches the origin", async (t) => {
  const fleet = await start(t, TIERED, { bindings: { JWT_SECRET: SECRET } });
  const [head, , signature] = token({ ...claims, app: {} }, SECRET).split(".");
  const forgeries = [
    token(claims, "another secret"),
    [head, token(claims, SECRET).split(".")[1], signature].join("."),
    token(claims, SECRET, { alg: "none" }).replace(/[^.]*$/, ""),
    token(claims, rsa.publicKey.export({ format: "pem", type: "spki" })),
    token(claims, JSON.stringify(TIERED.jwt.keys[0])),
    token(claims, rsa.privateKey, { kid: "r2" }),
    token(claims, ec.privateKey, { alg: "RS256" }),
    token(claims, SECRET, { crit: ["b64"] }),
    ...[{ exp: 1 }, { exp: "never" }, { nbf: START }, { iss: "other" }, { aud: "web" }, { aud: undefined }].map(
      (change) => token({ ...claims, ...change }, SECRET),
    ),
    "a.b.c",
    "..",
  ];
  for (const [at, forgery] of forgeries.entries()) {
    assert.equal(budget(await fleet.send("/", bearer(forgery))), `${99 - at}/100`, forgery);
    assert.equal(fleet.origin.requests.at(-1).headers.authorization, `Bearer ${forgery}`);
  }
});

test("a changed secret voids the tokens that were verified with the old one", async (t) => {
  const fleet = await start(t, TIERED, { bindings: { JWT_SECRET: SECRET } });
  assert.equal(budget(await fleet.send("/", bearer(token(claims, SECRET)))), "899/900");
  await fleet.rig({ env: { JWT_SECRET: "rotated-of-thirty-two-bytes-or-more-than-that" } });
  assert.equal(budget(await fleet.send("/", bearer(token(claims, SECRET)))), "99/100");
});

test("a request that waited while the secret changed does not bring the old one back", async (t) => {
  const fleet = await start(t, TIERED, { kv: true, bindings: { JWT_SECRET: SECRET } });
  const old = bearer(token(claims, SECRET));
  await fleet.rig({ broken: { kv: "hang" } });
  const waiting = fleet.send("/", old);
  await eventually(async () => (await fleet.rig())[0].kv > 0);
  await fleet.rig({ env: { JWT_SECRET: "rotated-of-thirty-two-bytes-or-more-than-that" } });
  await fleet.send();
  assert.equal(budget(await waiting), "899/900");
  assert.equal(budget(await fleet.send("/", old)), "98/100");
});

const ACCOUNT = { name: "account", key: "body:email", rate: "100/day" };
const [JSON_TYPE, FORM] = ["application/json", "application/x-www-form-urlencoded"];
const post = (fleet, type, body, headers) =>
  fleet.send("/", { method: "POST", headers: { "content-type": type, ...headers }, body });

test("every spelling of a body field is one key, and the origin gets the same bytes", async (t) => {
  const fleet = await start(t, ACCOUNT);
  const spellings = [
    [JSON_TYPE, '{"email":"ada@example.com"}'],
    [JSON_TYPE, '\ufeff { "EMAIL": " Ada@Example.com ", "email": "ada@example.com" }'],
    [JSON_TYPE, `{"pad":"${"x".repeat(60_000)}","em\\u0061il":"\\u0061da@example.com"}`],
    ["text/plain", '{"email":"ada@example.com"}'],
    [FORM, "password=x&email=ada%40example.com"],
    [FORM, "%65mail[]=+ada@example.com"],
  ];
  for (const [at, [type, body]] of spellings.entries()) {
    assert.equal(budget(await post(fleet, type, body)), `${99 - at}/100`, body.slice(0, 60));
    const seen = fleet.origin.requests.at(-1);
    assert.deepEqual([`${seen.body}`, seen.headers["content-length"]], [body, `${Buffer.byteLength(body)}`]);
  }
  assert.equal(budget(await post(fleet, JSON_TYPE, '{"email":"bob@example.com"}')), "99/100");
});

test("a body that hides the field is not forwarded", async (t) => {
  const fleet = await start(t, ACCOUNT);
  const padded = `{"pad":"${"x".repeat(70_000)}","email":"ada"}`;
  const hidden = [
    [413, JSON_TYPE, padded],
    [413, JSON_TYPE, Readable.from(padded.match(/.{1,1000}/g))],
    [400, JSON_TYPE, '{"email":"decoy","email":"ada"}'],
    [400, JSON_TYPE, '{"email":["ada"]}'],
    [400, JSON_TYPE, '{"email":"ada"} trailing'],
    [400, FORM, "email=decoy&email=ada"],
    [400, FORM, '{"email":"decoy","x":"&email=ada&"}'],
    [400, "multipart/form-data; boundary=x", "--x"],
    [415, JSON_TYPE, Buffer.from('{"email":"ada"}', "utf16le")],
    [415, JSON_TYPE, zlib.gzipSync('{"email":"ada"}'), { "content-encoding": "gzip" }],
  ];
  for (const [status, ...request] of hidden)
    assert.equal((await post(fleet, ...request)).status, status, `${request}`.slice(0, 80));
  assert.deepEqual(fleet.origin.requests, []);
});

test("a shadow rule lets even such a body through, whole", async (t) => {
  const fleet = await start(t, { ...ACCOUNT, action: "shadow" });
  const body = Buffer.alloc(3_000_000, "x");
  assert.equal((await post(fleet, JSON_TYPE, body)).status, 200);
  assert.ok(fleet.origin.requests[0].body.equals(body));
});
