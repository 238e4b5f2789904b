// What a page on another site can read, in Chromium.

import assert from "node:assert/strict";
import { test } from "node:test";
import { launch } from "./support/browser.js";
import { start } from "./support/fleet.js";
import { serve } from "./support/http.js";

test("a listed page reads the limit headers of an allowed response, and the limiter's own 502", async (t) => {
  const [listed, unlisted] = [await serve(t), await serve(t)];
  const handler = (_, response) =>
    response
      .writeHead(200, { "access-control-allow-origin": "*", "access-control-expose-headers": "x-own", "x-own": 1 })
      .end();
  const rules = [
    { name: "api", rate: "9/min" },
    { name: "settled", match: { path: "/settled" }, rate: "99/min", count: { status: 200 } },
  ];
  const fleet = await start(t, { cors: { origins: listed.url }, rules }, { handler });
  const page = await (await launch(t)).newPage();
  const seen = async (site, path) => {
    await page.goto(site.url);
    const read = ({ status, headers }) => [status, headers.get("x-own"), headers.get("x-ratelimit-limit")];
    return page.evaluate(`fetch("http://127.0.0.1:${fleet.ports[0]}${path}").then(${read}, () => "blocked")`);
  };
  for (const path of ["/", "/settled"]) assert.deepEqual(await seen(listed, path), [200, "1", "9"]);
  assert.deepEqual(await seen(unlisted, "/"), [200, "1", null]);
  fleet.origin.close();
  for (const path of ["/", "/settled"]) assert.deepEqual(await seen(listed, path), [502, null, "9"]);
  assert.equal(await seen(unlisted, "/"), "blocked");
});
