// The login examples and the proxy, in front of Django's stock login and of Passport.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { test } from "node:test";
import express from "express";
import session from "express-session";
import { Passport } from "passport";
import { Strategy } from "passport-local";
import { daemon, scratch } from "../support/daemon.js";
import { count, RLTBE, ROOT, start } from "../support/fleet.js";
import { freePort } from "../support/http.js";

const PUBLIC = "http://api.example.com";

function inFrontOf(t, port, example) {
  const rules = `${execFileSync(RLTBE, ["json", `examples/${example}.yaml`], { cwd: ROOT })}`;
  return start(t, rules, { ledger: true, bindings: { RLTBE_ORIGIN: `http://127.0.0.1:${port}` } });
}

async function django(t, { trustsProxy }) {
  const port = await freePort();
  const env = {
    PATH: process.env.PATH,
    PYTHONPATH: `${ROOT}/.tools/hosts/django`,
    ...(trustsProxy && { TRUSTS_PROXY: "1" }),
  };
  await daemon(t, port, "python3", [`${import.meta.dirname}/django_site.py`, `${port}`], { cwd: scratch(), env });
  return inFrontOf(t, port, "login-pages");
}

const form = (fields, headers, ip) => ({
  method: "POST",
  body: `${new URLSearchParams(fields)}`,
  headers: { "content-type": "application/x-www-form-urlencoded", origin: PUBLIC, ...headers },
  ip,
});

/** Gives what a browser sends when Django's form is filled in. */
async function djangoForm(fleet) {
  const { text, headers } = await fleet.send("/accounts/login/");
  const [, csrfmiddlewaretoken] = text.match(/name="csrfmiddlewaretoken" value="(\w+)"/);
  const cookie = headers["set-cookie"][0].split(";")[0];
  return (password, ip) => form({ username: "ada", password, csrfmiddlewaretoken }, { cookie }, ip);
}

test("Django: the owner logs in, and a stranger gets five guesses from any number of addresses", async (t) => {
  const fleet = await django(t, { trustsProxy: true });
  const filled = await djangoForm(fleet);
  const guess = (times, path = "/accounts/login/") =>
    fleet.statuses(times, path, (turn) => filled("guess", `10.0.0.${turn}`));
  assert.deepEqual(await guess(3), [200, 200, 200]);
  const { status, headers } = await fleet.send("/accounts/login/", filled("right"));
  assert.deepEqual([status, headers.location], [302, "/accounts/profile/"]);
  assert.doesNotMatch(headers.ratelimit, /account/);

  assert.deepEqual(await guess(4), [200, 200, 200, 200]);
  assert.deepEqual(await guess(1, "/accounts/login"), [301]);
  assert.equal(count(await guess(20), 429), 20);
});

test("Django: a redirect that it builds from the host leads to the public one, with or without its setting", async (t) => {
  for (const trustsProxy of [true, false]) {
    const fleet = await django(t, { trustsProxy });
    const { headers } = await fleet.send("/absolute/", { headers: { "x-forwarded-host": "evil.example" } });
    assert.equal(headers.location, `${PUBLIC}/accounts/login/`);
  }
});

async function passportSite(t) {
  const passport = new Passport().use(
    new Strategy((name, password, done) => done(null, password === "right" && { name })),
  );
  passport.use(
    "json",
    new Strategy({ usernameField: "email" }, (name, password, done) => done(null, password === "right" && { name })),
  );
  passport.serializeUser(({ name }, done) => done(null, name));
  const app = express()
    .use(
      express.urlencoded(),
      express.json(),
      session({ secret: "s", resave: false, saveUninitialized: false }),
      passport.initialize(),
    )
    .post(
      "/accounts/login/",
      passport.authenticate("local", { successRedirect: "/", failureRedirect: "/accounts/login/" }),
    )
    .post("/login", passport.authenticate("json"), (request, response) => response.json(request.user))
    .get("/absolute", (request, response) => response.redirect(`${request.protocol}://${request.get("host")}/next`));
  const server = app.listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return server.address().port;
}

test("Passport redirects either way, so the ceiling holds the guesses", async (t) => {
  const fleet = await inFrontOf(t, await passportSite(t), "login-pages");
  const attempt = (password, ip) => form({ username: "ada", password }, {}, ip);
  assert.equal((await fleet.send("/accounts/login/", attempt("right"))).headers.location, "/");
  const statuses = await fleet.statuses(60, "/accounts/login/", (turn) => attempt("guess", `10.0.0.${turn}`));
  assert.deepEqual([count(statuses, 302), count(statuses, 429)], [19, 41]);
  assert.equal((await fleet.send("/absolute")).headers.location, `${PUBLIC}/next`);
});

test("Passport behind JSON: a 400 counts as a 401 does, and a good login clears them", async (t) => {
  const fleet = await inFrontOf(t, await passportSite(t), "login");
  const passwords = ["guess", "", "right", "guess", "", "guess", "", "guess", "right"];
  const attempt = (turn) => ({
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ email: "ada@example.com", password: passwords[turn] }),
  });
  assert.deepEqual(await fleet.statuses(9, "/login", attempt), [401, 400, 200, 401, 400, 401, 400, 401, 429]);
});
