// The dashboard in Chromium, served by isolate 0.

import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

export async function launch(t) {
  const executablePath =
    process.env.CHROMIUM ?? `${execFileSync("sh", ["-c", "command -v chromium || command -v google-chrome"])}`.trim();
  const browser = await chromium.launch({
    executablePath,
    args: ["--disable-quic", "--disable-background-networking", "--disable-component-update"],
  });
  t.after(() => browser.close());
  return browser;
}

/** `trouble` gathers the page's errors, and its requests to anywhere else. */
export async function visit(t, fleet, options) {
  const page = await (await launch(t)).newPage({ timezoneId: "UTC", ...options });
  const [address, trouble] = [`http://127.0.0.1:${fleet.ports[0]}/.rltbe/`, []];
  page.on("request", (request) => request.url().startsWith(address) || trouble.push(request.url()));
  page.on("pageerror", (error) => trouble.push(error.message));
  await page.goto(address);
  await page.getByLabel("Admin token").waitFor();

  const type = async (text) => {
    await page.keyboard.type(text);
    await page.keyboard.press("Enter");
  };
  const client = page.locator("#client");
  const findings = async () => {
    await client.getByText(/^Read at/).waitFor();
    return client.innerText();
  };
  return {
    page,
    trouble,
    type,
    findings,
    async signIn() {
      await type("admin-token-for-these-tests");
      await page.locator("#board").waitFor();
    },
    async search(text) {
      await page.getByLabel("Address, key or customer").fill("");
      await type(text);
      return findings();
    },
    async describe(fields) {
      await page.locator("#describe").evaluate((form) => {
        form.reset();
        form.parentElement.open = true;
      });
      for (const [name, value] of Object.entries(fields)) await page.locator(`#describe [name=${name}]`).fill(value);
      await page.getByRole("button", { name: "Show what it would get" }).click();
      return findings();
    },
    /** Presses a button, fills in the dialog that it opens, and confirms. */
    async order(button, fields = {}) {
      await button.click();
      for (const [name, value] of Object.entries(fields)) await page.locator(`#order [name=${name}]`).fill(value);
      await page.getByRole("button", { name: "Confirm" }).click();
      await page.locator("#dialog").waitFor({ state: "hidden" });
    },
  };
}
