// The dashboard, in Chromium. The page is on isolate 0, and the clients are on others.
// With SCREENSHOT=docs/dashboard.png it also takes the README's picture.

import assert from "node:assert/strict";
import { test } from "node:test";
import { visit } from "./support/browser.js";
import { ADMIN, start, TOKENS, times } from "./support/fleet.js";
import { eventually, serve } from "./support/http.js";

const BY_KEY = { key: "header:x-api-key", label: "header:x-api-key" };
const RULES = [
  { name: "trial", key: [], rate: "2/s", burst: 20, action: "shadow" },
  { name: "per-ip", label: "ip", rate: "2/s", burst: 30, backoff: { max: "10s" } },
  { name: "search", match: { path: "/v1/search" }, ...BY_KEY, rate: "30/min", burst: 8, mode: "synced" },
  { name: "login", match: { method: "POST", path: "/login" }, label: "ip", rate: "2/min", burst: 3, mode: "exact" },
];
const FLEET = { isolates: 3, ledger: true, bindings: TOKENS };
const KEY = "sk-0123456789abcdef";
const withKey = { on: 1, headers: { "x-api-key": KEY } };

/** Some minutes of ordinary traffic on two isolates, with one flood and one run of logins. */
async function traffic(fleet, bins) {
  for (let bin = 0; bin < bins; bin++) {
    await fleet.at(bin * 10 + 9);
    const send = (count, path, request) =>
      times(count, (at) => fleet.send(path, { on: 1 + (at % 2), ip: `10.0.0.${at}`, ...request }));
    await send(Math.round(14 + 5 * Math.sin(bin / 7) + (bin % 3)), "/v1/items");
    await send(3 + (bin % 4), "/v1/search", { headers: { "x-api-key": `key-${bin % 2}` } });
    if (bin > bins * 0.6 && bin < bins * 0.72) await send(70, "/v1/search", { ip: "203.0.113.9", ...withKey });
    await send(bin > bins * 0.85 ? 4 : bin % 2, "/login", {
      method: "POST",
      ...(bin > bins * 0.85 && { ip: "198.51.100.7" }),
    });
    await times(3, (on) => fleet.send("/.rltbe/metrics", { on, headers: ADMIN }));
  }
}

test("one client floods: it has a name, and can be opened, blocked, raised and reset", async (t) => {
  const fleet = await start(t, RULES, { ...FLEET, kv: true });
  const bins = process.env.SCREENSHOT ? 90 : 15;
  await traffic(fleet, bins);
  const viewport = { width: 1440, height: 1160 };
  const { page, trouble, type, findings, order } = await visit(t, fleet, { viewport, colorScheme: "dark" });
  await type("wrong");
  await page.getByText("That is not the admin token.").waitFor();
  await type("admin-token-for-these-tests");
  await page.getByText("The whole fleet").waitFor();

  const names = await page.locator("article h3").allTextContents();
  assert.ok(names.indexOf("login") < names.indexOf("trial"), `${names}`);
  assert.match(await page.locator("article", { hasText: "trial" }).innerText(), /[1-9]\d* it would refuse/);
  assert.match(await page.locator("#would-refuse").innerText(), /trial/);
  assert.doesNotMatch(await page.locator("#offenders").innerText(), /trial/);

  const row = page.locator("#offenders tr", { hasText: "198.51.100.7" });
  await row.locator("b").selectText();
  for (const _ of [1, 2]) await page.waitForResponse(/status$/);
  assert.equal(await page.evaluate(() => `${getSelection()}`), "198.51.100.7");

  await row.getByRole("button", { name: "Open" }).press("Enter");
  assert.match(await findings(), /login: 198\.51\.100\.7, by .*address\s+0 of 3 left, over the limit for \d+ seconds/);
  const button = (name) => page.locator("#client li", { hasText: "login" }).getByRole("button", { name });
  const login = () => fleet.statuses(4, "/login", { method: "POST", ip: "198.51.100.7", on: 2 });
  await order(button("Block…"), { note: "guesses passwords" });
  await page.locator("#overrides").getByText("guesses passwords").waitFor();
  await fleet.at(bins * 10 + 9);
  await eventually(async () => (await login()).every((status) => status === 403));
  if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT });

  await page.locator("#overrides").getByRole("button", { name: "Remove" }).click();
  await page.locator("#overrides").getByText("There are none.").waitFor();
  await order(button("Reset…"));
  await fleet.at(bins * 10 + 19);
  await eventually(async () => (await login()).includes(200));
  await order(button("Raise…"), { rate: "500/min" });
  await page.getByText(/Its own limit: 500 of 500 left/).waitFor();
  await fleet.at(bins * 10 + 29);
  await eventually(async () => (await login()).every((status) => status === 200));
  assert.deepEqual(trouble, []);
});

test("a search from another isolate shows what is known of a spent key, and no more", async (t) => {
  const rules = ["exact", "synced", "estimated"].map((mode) => ({ ...BY_KEY, name: mode, rate: "30/30d", mode }));
  const fleet = await start(t, rules, FLEET);
  await fleet.statuses(35, "/", withKey);
  await fleet.at(20);
  await fleet.send("/", withKey);
  const { page, signIn, search, trouble } = await visit(t, fleet);
  await signIn();
  const under = (rule) => page.locator("#client li", { hasText: new RegExp(`^${rule}:`) }).innerText();

  assert.match(await search("192.0.2.1"), /^For exact, synced, estimated, give the API key \(x-api-key\)\.$/m);
  assert.doesNotMatch(await page.locator("#client").innerText(), /left/);
  await search(KEY);
  assert.match(await under("exact"), /cdef, by API key \(x-api-key\)\s+0 of 30 left, over the limit for 24 hours/);
  assert.match(await under("synced"), /\b[0-3] of 30 left/);
  assert.doesNotMatch(await under("estimated"), /left|full/);
  assert.match(await under("estimated"), /not known|Nothing is recorded/);

  await fleet.statuses(5, "/", { on: 2, headers: { "x-api-key": "another" } });
  assert.match(await search("another"), /25 of 30 left, full on Jan 20, 2027, 8:00/);

  await page.route(/status$/, () => {});
  await fleet.rig({ broken: { ledger: "error" } });
  await search(KEY);
  assert.match(await under("exact"), /could not be read, because the ledger did not answer/);
  assert.doesNotMatch(await page.locator("#client").innerText(), /full|RLTBE_LEDGER/);

  await page.unroute(/status$/);
  await fleet.rig({ broken: {} });
  await page.getByRole("button", { name: "Sign out" }).press("Enter");
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  await signIn();
  const left = [await page.getByLabel("Address, key or customer").inputValue(), await page.innerText("#client")];
  assert.deepEqual([left, trouble], [["", ""], []]);
});

test("a described request gets its country's tier, its body's key and the verdict on its cost", async (t) => {
  const tiers = { name: "germany", match: { country: "DE" }, rate: "7/day" };
  const fleet = await start(
    t,
    [
      { name: "geo", match: { path: "/geo" }, rate: "50/day", tiers, mode: "exact" },
      { name: "login", match: { path: "/login" }, key: "body:user", rate: "1/3d", mode: "exact" },
    ],
    FLEET,
  );
  const body = '{"user":"ada"}';
  await fleet.statuses(2, "/geo", { on: 1, cf: { country: "DE" } });
  await fleet.send("/login", { on: 2, method: "POST", body, headers: { "content-type": "application/json" } });
  const { signIn, describe } = await visit(t, fleet);
  await signIn();
  assert.match(await describe({ endpoint: "/geo", ip: "192.0.2.1", country: "DE" }), /Tier germany: 5 of 7 left/);
  const asAda = await describe({ endpoint: "/login", method: "POST", headers: "content-type: application/json", body });
  assert.match(asAda, /would get 429.*0 of 1 left, over the limit for 3 days/s);
  assert.match(await describe({ endpoint: "/geo", ip: "192.0.2.2", cost: "51" }), /never enough for a cost of 51/);
});

test("a request for more is approved, and the rules are rolled back to a named revision", async (t) => {
  const accounts = await serve(t, (_, response) => response.end('{ "id": "acme" }'));
  const customers = { credential: "header:x-api-key", url: accounts.url };
  const rules = (quota) => ({
    customers,
    rules: [{ name: "api", key: "customer:id", label: "customer:id", quota, requests: true }],
  });
  const fleet = await start(t, rules("1/month"), { ...FLEET, kv: true });
  for (const quota of [2, 3]) {
    await fleet.at(60 * quota);
    await fleet.send("/.rltbe/rules", { method: "PUT", headers: ADMIN, body: JSON.stringify(rules(`${quota}/month`)) });
  }
  const wish = { rule: "api", quota: "6/month", reason: "<img src=x> launch" };
  await fleet.send("/.rltbe/requests", { ...withKey, method: "POST", body: JSON.stringify(wish) });
  const { page, signIn, order, search, trouble } = await visit(t, fleet);
  await signIn();
  await page.locator("#requests").getByText(wish.reason).waitFor();
  await page.getByRole("button", { name: "Approve" }).click();
  await page.locator("#overrides").getByText("Set to 6/month until removed.").waitFor();
  assert.deepEqual(await fleet.statuses(7, "/", withKey), [200, 200, 200, 200, 200, 200, 429]);

  for (const text of ["acme", KEY]) assert.match(await search(text), /api: acme, by customer id.*0 of 6 left/s);

  assert.match(await page.innerText("#source"), /revision 2 of Jan 15, 2027, 8:03/);
  await fleet.at(300);
  await page.getByText("Revisions of the rules").click();
  await order(page.locator("#revisions li", { hasText: /Revision 1.*8:02/ }).getByRole("button"));
  await page.getByText(/revision 3 of Jan 15, 2027, 8:05/).waitFor();
  assert.match(await page.innerText("#rules"), /\b2 each calendar month/);
  assert.deepEqual([await page.locator("img").count(), trouble], [0, []]);
});

test("steady traffic through 70 seconds without the ledger is drawn flat", async (t) => {
  const fleet = await start(t, { name: "api", rate: "100/s" }, FLEET);
  for (let step = 0; step < 32; step++) {
    await fleet.rig({ broken: step >= 6 && step < 20 ? { ledger: "error" } : {} });
    await fleet.at(5 * step + 1);
    for (const on of [1, 2]) {
      await fleet.statuses(5, "/", { on });
      await fleet.send("/.rltbe/metrics", { on, headers: ADMIN });
    }
  }
  const { page, signIn } = await visit(t, fleet);
  await signIn();
  const bars = await page.locator("article path.allowed").getAttribute("d");
  const heights = [...bars.matchAll(/h0\.8v([\d.]+)z/g)].map(([, height]) => Number(height)).slice(-15, -2);
  assert.ok(Math.min(...heights) >= 75, `${heights}`);
});

test("on a phone: 60 long rules, whole numbers, absent bindings named, and a lost Worker shown", async (t) => {
  const markup = `<img src=x onerror=alert(1)>${"wide".repeat(40)}`;
  const rule = (at) => ({ name: `${at}`.padEnd(64, "r"), match: { path: `/${at}` }, label: "ip", rate: "1/day" });
  const odd = { name: "odd", match: { header: { "x-a": markup } }, rate: "1/s", mode: "exact" };
  const fleet = await start(t, [odd, ...(await times(59, rule))], { bindings: TOKENS });
  await fleet.statuses(126, "/58");
  const { page, trouble, signIn, search } = await visit(t, fleet, {
    viewport: { width: 360, height: 740 },
    isMobile: true,
  });
  await signIn();
  for (const text of [/^One isolate/, markup, "only a ledger sees", /^(No hints yet|Hints are \d)/])
    await page.getByText(text).waitFor();
  await page.locator("#overrides").getByText("This needs RLTBE_LEDGER and RLTBE_SECRET.").waitFor();
  assert.match(await page.textContent("#revisions"), /This needs RLTBE_CONFIG/);

  const linesOf = (cell) => {
    const range = new Range();
    range.selectNodeContents(cell);
    return range.getClientRects().length;
  };
  assert.equal(await page.locator("#offenders td", { hasText: /^125$/ }).evaluate(linesOf), 1);
  assert.equal(await page.locator("article h3").first().textContent(), rule(58).name);
  assert.ok((await page.locator("#search").boundingBox()).y < 2 * 740);
  assert.match(await search("192.0.2.1"), /To raise, block or reset a client, the limiter needs RLTBE_LEDGER/);
  assert.deepEqual(
    [await page.locator("img").count(), await page.evaluate(() => document.documentElement.scrollWidth)],
    [0, 360],
  );

  const opacity = () => page.locator("#board").evaluate((node) => getComputedStyle(node).opacity);
  const live = await opacity();
  await page.route(/status$/, () => {});
  await page.getByText("The limiter has not answered.").waitFor();
  await page.getByText(/^These figures are \d+ seconds old\.$/).waitFor();
  assert.notEqual(await opacity(), live);
  await page.unroute(/status$/);
  await fleet.stop();
  await page.getByLabel("Address, key or customer").press("Enter");
  await page.locator("#client").getByText("The limiter does not answer.").waitFor();
  assert.deepEqual([await page.innerText("#client"), trouble], ["The limiter does not answer.", []]);
});
