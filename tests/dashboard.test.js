// The dashboard, in Chromium. With SCREENSHOT=docs/dashboard.png it also takes the README's picture.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { chromium } from "playwright-core";
import { ADMIN, start, TOKENS, times } from "./support/fleet.js";

const RULES = [
  { name: "per-ip", rate: "2/s", burst: 30, backoff: { max: "10s" } },
  { name: "search", match: { path: "/v1/search" }, key: "header:x-api-key", rate: "30/min", burst: 8, mode: "synced" },
  { name: "login", match: { method: "POST", path: "/login" }, rate: "2/min", burst: 3, mode: "exact" },
  { name: "trial", key: [], rate: "2/s", burst: 20, action: "shadow" },
];

async function visit(t, fleet, options) {
  const executablePath =
    process.env.CHROMIUM ?? `${execFileSync("sh", ["-c", "command -v chromium || command -v google-chrome"])}`.trim();
  const browser = await chromium.launch({
    executablePath,
    args: ["--disable-quic", "--disable-background-networking", "--disable-component-update"],
  });
  t.after(() => browser.close());
  const page = await browser.newPage(options);
  const [address, trouble] = [`http://127.0.0.1:${fleet.ports[0]}/.rltbe/`, []];
  page.on("request", (request) => request.url().startsWith(address) || trouble.push(request.url()));
  page.on("pageerror", (error) => trouble.push(error.message));
  await page.goto(address);
  await page.getByLabel("Admin token").waitFor();
  const type = async (text) => {
    await page.keyboard.type(text);
    await page.keyboard.press("Enter");
  };
  return { page, trouble, type };
}

/** Some minutes of ordinary traffic on two isolates, with one flood and one run of logins. */
async function traffic(fleet, bins) {
  for (let bin = 0; bin < bins; bin++) {
    await fleet.at(bin * 10 + 9);
    const send = (count, path, request) =>
      times(count, (at) => fleet.send(path, { on: at % 2, ip: `10.0.0.${at}`, ...request }));
    await send(Math.round(14 + 5 * Math.sin(bin / 7) + (bin % 3)), "/v1/items");
    await send(3 + (bin % 4), "/v1/search", { headers: { "x-api-key": `key-${bin % 2}` } });
    if (bin > bins * 0.6 && bin < bins * 0.72) await send(70, "/v1/search", { ip: "203.0.113.9", on: 0 });
    await send(bin > bins * 0.85 ? 4 : bin % 2, "/login", {
      method: "POST",
      ...(bin > bins * 0.85 && { ip: "198.51.100.7" }),
    });
    await times(2, (on) => fleet.send("/.rltbe/metrics", { on, headers: ADMIN }));
  }
}

test("by keyboard alone: sign in, see the fleet, look a client up, sign out", async (t) => {
  const fleet = await start(t, RULES, { isolates: 2, ledger: true, bindings: TOKENS });
  await traffic(fleet, process.env.SCREENSHOT ? 90 : 15);
  const { page, trouble, type } = await visit(t, fleet, {
    viewport: { width: 1440, height: 900 },
    colorScheme: "dark",
  });
  await type("wrong");
  await page.getByText("That is not the admin token.").waitFor();
  await type("admin-token");
  await page.getByText("The whole fleet").waitFor();

  assert.deepEqual(
    await page.locator("article h3").allTextContents(),
    RULES.map(({ name }) => name),
  );
  await page.getByText("8 at once, then 30 a minute, per API key (x-api-key)").waitFor();
  assert.match(
    await page.locator("article", { hasText: "/login" }).getByRole("img").getAttribute("aria-label"),
    /^\d+ allowed, [1-9]\d* over/,
  );
  assert.match(await page.locator("#offenders").innerText(), /[0-9a-f]{16}\s+login/);
  assert.doesNotMatch(await page.content(), /203\.0\.113|198\.51/);

  const isAddress = () => page.evaluate(() => document.activeElement.name === "ip");
  for (let presses = 0; presses < 9 && !(await isAddress()); presses++) await page.keyboard.press("Tab");
  for (const text of ["198.51.100.7", "", "POST"]) {
    await page.keyboard.type(text);
    await page.keyboard.press("Tab");
  }
  await type("/login");
  await page.getByText(/login: 0 of 3 left, refused for \d+ s/).waitFor();
  if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT, fullPage: true });

  await page.getByRole("button", { name: "Sign out" }).press("Enter");
  assert.deepEqual(
    [await page.locator("#board").isVisible(), await page.evaluate(() => sessionStorage.length), trouble],
    [false, 0, []],
  );
});

test("on a phone: one isolate is named as such, rules stay text, and a lost Worker shows", async (t) => {
  const markup = `<img src=x onerror=alert(1)>${"wide".repeat(40)}`;
  const fleet = await start(
    t,
    { name: "odd", match: { header: { "x-a": markup } }, rate: "1/s", mode: "exact" },
    { bindings: TOKENS },
  );
  const { page, trouble, type } = await visit(t, fleet, { viewport: { width: 360, height: 740 }, isMobile: true });
  await type("admin-token");
  await page.getByText(/^One isolate/).waitFor();
  await page.getByText(markup).waitFor();
  await page.getByText("has no RLTBE_LEDGER").waitFor();
  await page.getByText("Hints are off").waitFor();
  assert.deepEqual(
    [await page.locator("img").count(), await page.evaluate(() => document.documentElement.scrollWidth), trouble],
    [0, 360, []],
  );
  await fleet.stop();
  await page.getByText("Not updating").waitFor();
});
