// Keys that are fetched from an identity provider.

import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { test } from "node:test";
import { ADMIN, count, START, start, TOKENS, times } from "./support/fleet.js";
import { eventually, serve } from "./support/http.js";
import { bearer, token } from "./support/jwt.js";

const rsa = generateKeyPairSync("rsa", { modulusLength: 2048 });
const curve = (namedCurve) => generateKeyPairSync("ec", { namedCurve });
const jwk = (pair, more) => ({ ...pair.publicKey.export({ format: "jwk" }), ...more });
const signed = (pair, kid, alg, claims) =>
  bearer(token({ sub: "ada", iss: "id", ...claims }, pair.privateKey, { kid }, alg));

async function behind(t, keys, { missing = "unauthorized", jwt, ...options } = {}) {
  const issuer = { keys, answer: (response) => response.end(JSON.stringify({ keys: issuer.keys })) };
  const { url, requests } = await serve(t, (_, response) => issuer.answer(response));
  const rules = {
    jwt: { jwks_url: url, issuer: "id", audience: "*", ...jwt },
    rules: { name: "user", key: "claim:sub", missing, rate: "1000/s" },
  };
  const fleet = await start(t, rules, { bindings: TOKENS, ...options });
  return {
    fleet,
    issuer,
    fetches: () => requests.length,
    status: async (request) => (await fleet.send("/", request)).status,
  };
}

test("RS, PS and ES at each size and EdDSA are verified, among keys that can never verify", async (t) => {
  const pairs = {
    ES256: curve("P-256"),
    ES384: curve("P-384"),
    ES512: curve("P-521"),
    EdDSA: generateKeyPairSync("ed25519"),
  };
  for (const alg of ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]) pairs[alg] = rsa;
  const useless = [
    { kty: "AKP", kid: "new" },
    { kty: 7 },
    null,
    { kty: "RSA", n: "!", e: "?" },
    { kty: "oct", k: "c2VjcmV0", kid: "oct" },
  ];
  const restricted = [jwk(rsa, { kid: "enc", use: "enc" }), jwk(rsa, { kid: "wrap", key_ops: ["wrapKey"] })];
  const usable = Object.entries(pairs).map(([alg, pair]) => jwk(pair, { kid: alg, alg, use: "sig", x5c: ["…"] }));
  const { status } = await behind(t, [...useless, ...restricted, ...usable]);
  for (const [alg, pair] of Object.entries(pairs)) {
    const { authorization } = signed(pair, alg, alg).headers;
    const tampered = authorization.replace(
      /\.[^.]+\./,
      `.${Buffer.from('{"sub":"bob","iss":"id"}').toString("base64url")}.`,
    );
    const requests = [signed(pair, alg, alg), signed(pair, undefined, alg), { headers: { authorization: tampered } }];
    assert.deepEqual(await Promise.all(requests.map(status)), [200, 200, 401], alg);
  }
  const misused = [
    signed(rsa, "enc"),
    signed(rsa, "wrap"),
    signed(rsa, "PS256", "RS256"),
    signed(pairs.ES256, "ES256", "ES384"),
  ];
  misused.push(
    bearer(token({ sub: "ada", iss: "id" }, "secret-of-thirty-two-bytes-or-more-than-that", { kid: "oct" })),
  );
  assert.deepEqual(await Promise.all(misused.map(status)), Array(5).fill(401));

  const keys = [useless[0], ...restricted, jwk(rsa, { kid: "ps", alg: "PS256" })];
  const pasted = await behind(t, [], { jwt: { jwks_url: null, keys } });
  assert.deepEqual(await Promise.all([signed(rsa, "ps", "PS256"), signed(rsa, "enc")].map(pasted.status)), [200, 401]);
});

test("a short RSA key, a list of issuers and another project's token verify nothing", async (t) => {
  const short = generateKeyPairSync("rsa", { modulusLength: 1024 });
  const padded = Buffer.concat([Buffer.alloc(128), Buffer.from(jwk(short).n, "base64url")]).toString("base64url");
  const keys = [jwk(rsa, { kid: "k" }), jwk(short, { kid: "short" }), jwk(short, { kid: "padded", n: padded })];
  const { status, fleet } = await behind(t, keys, { jwt: { audience: "ours" } });
  const signedAs = (pair, kid, claims) => status(signed(pair, kid, "RS256", { aud: ["ours", "more"], ...claims }));
  const refused = [
    [short, "short"],
    [short, "padded"],
    [rsa, "k", { iss: ["id"] }],
    [rsa, "k", { aud: "theirs" }],
  ];
  assert.equal(await signedAs(rsa, "k"), 200);
  for (const parts of refused) assert.equal(await signedAs(...parts), 401, JSON.stringify(parts.slice(1)));

  for (const [jwt, lacking] of [
    [{ audience: "a" }, /give `issuer`/],
    [{ issuer: "i" }, /give `audience`/],
  ]) {
    await fleet.rig({ env: { RLTBE_RULES: { jwt: { jwks_url: "https://id.example.com", ...jwt }, rules: [] } } });
    await fleet.send();
    await eventually(() => fleet.logged("rules_refused").some(({ message }) => lacking.test(message)));
  }
});

test("a rotation takes one fetch, unknown ids one for each cooldown, and keys outlast an outage by an hour", async (t) => {
  const [a, b] = [curve("P-256"), curve("P-256")];
  const { fleet, issuer, fetches, status } = await behind(t, [jwk(a, { kid: "a" })]);
  const old = signed(a, "a");
  assert.deepEqual([await status(old), await status(old), fetches()], [200, 200, 1]);
  issuer.keys = [jwk(b, { kid: "b" })];
  assert.deepEqual([count(await times(10, () => status(signed(b, "b")))), await status(old), fetches()], [10, 401, 2]);

  const guess = async () => count(await times(100, (at) => status(signed(a, `guess-${at}`))), 401);
  assert.deepEqual([await guess(), fetches()], [100, 2]);
  await fleet.at(30);
  assert.deepEqual([await guess(), fetches()], [100, 3]);

  issuer.answer = (response) => response.writeHead(500).end();
  await fleet.at(700);
  const current = signed(b, "b");
  assert.equal(await status(current), 200);
  assert.match((await eventually(() => fleet.logged("keys_unavailable")[0])).message, /answered 500/);
  assert.deepEqual([await status(current), await status(signed(a, "c")), fetches()], [200, 503, 4]);
  await fleet.at(30 + 3600);
  assert.equal(await status(current), 503);
});

test("a rotation of keys that have no id takes one fetch too", async (t) => {
  const [a, b] = [curve("P-256"), curve("P-256")];
  const { issuer, fetches, status } = await behind(t, [jwk(a)]);
  assert.equal(await status(signed(a)), 200);
  issuer.keys = [jwk(b)];
  assert.deepEqual([await status(signed(b)), await status(signed(a)), fetches()], [200, 401, 2]);
});

test("a key that is withdrawn stops working after the next refresh, with no request waiting for that", async (t) => {
  const { fleet, issuer, fetches, status } = await behind(t, [jwk(rsa)]);
  const request = signed(rsa);
  await status(request);
  const held = [];
  issuer.answer = (response) => held.push(response);
  await fleet.at(600);
  assert.deepEqual([await status(request), await status(request)], [200, 200]);
  (await eventually(() => held[0])).end('{ "keys": [] }');
  await eventually(async () => (await status(request)) === 401);
  assert.equal(fetches(), 2);
});

test("the request that began a fetch leaves, and ten others that need it are answered", async (t) => {
  const { fleet, issuer, fetches, status } = await behind(t, [], { realTime: true });
  const [held, leaving] = [[], new AbortController()];
  issuer.answer = (response) => held.push(response);
  const first = fleet.send("/", { ...signed(rsa), signal: leaving.signal });
  await eventually(() => held.length);
  const others = times(10, () => status(signed(rsa)));
  leaving.abort();
  await assert.rejects(first);
  assert.equal(await status(), 401);
  held[0].end(JSON.stringify({ keys: [jwk(rsa)] }));
  assert.deepEqual([count(await others), fetches()], [10, 1]);
});

test("under missing: reject the answer says why a token failed, and a metric counts it", async (t) => {
  const { fleet } = await behind(t, [jwk(rsa, { kid: "k" })], {
    missing: "reject",
    jwt: { issuer: "i", audience: "a" },
  });
  const good = { iss: "i", aud: "a" };
  const failures = {
    expired: [signed(rsa, "k", "RS256", { ...good, exp: START / 1000 }), /has expired/],
    not_yet_valid: [signed(rsa, "k", "RS256", { ...good, nbf: START }), /not valid yet/],
    wrong_issuer: [signed(rsa, "k", "RS256", { aud: "a" }), /another issuer/],
    wrong_audience: [signed(rsa, "k", "RS256", { iss: "i" }), /another audience/],
    unknown_key: [signed(rsa, "other", "RS256", good), /not known/],
    bad_signature: [bearer(token(good, rsa.privateKey, { kid: "k", alg: "PS256" })), /signature is wrong/],
    malformed: [bearer("a.b"), /malformed/],
  };
  for (const [reason, [request, why]] of Object.entries(failures)) {
    const { status, json } = await fleet.send("/", request);
    assert.ok(status === 400 && why.test(json.detail), json.detail);
    const { text } = await fleet.send("/.rltbe/metrics", { headers: ADMIN });
    assert.match(text, new RegExp(`^rltbe_failed_tokens_total{reason="${reason}".*} 1$`, "m"));
  }
});

test("a claim that is named by a URL may hold an object", async (t) => {
  const rules = {
    jwt: { secret: "S" },
    rules: { name: "r", key: "claim:https://example.com/app.plan", missing: "reject", rate: "1/s" },
  };
  const fleet = await start(t, rules, { bindings: { S: "secret-of-thirty-two-bytes-or-more-than-that" } });
  const claims = [{ "https://example.com/app": { plan: "pro" } }, { "https://example.com/app": {} }];
  assert.deepEqual(
    await fleet.statuses(2, "/", (turn) => bearer(token(claims[turn], "secret-of-thirty-two-bytes-or-more-than-that"))),
    [200, 400],
  );
});

test("keys come through a service binding, and one that is absent is named", async (t) => {
  const script = `export default { fetch: ({ url }) => Response.json({ keys: url.endsWith("/keys") && [${JSON.stringify(jwk(rsa))}] }) }`;
  const jwt = { service: "ISSUER", jwks_url: "https://issuer.invalid/keys" };
  const bound = {
    worker: { serviceBindings: { ISSUER: "issuer" } },
    others: [{ name: "issuer", modules: true, script }],
  };
  const request = signed(rsa, undefined, "RS256");
  assert.equal(await (await behind(t, [], { jwt, ...bound })).status(request), 200);
  const { fleet, status } = await behind(t, [], { jwt });
  assert.equal(await status(request), 503);
  assert.match((await fleet.send("/.rltbe/checks", { headers: ADMIN })).text, /jwt.service names ISSUER/);
});
