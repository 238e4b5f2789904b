// Two months of a small paid API, which leave a row of every kind in the stores. Everything goes through
// documented routes, so the same story runs on the Worker and on `rltbe serve`.

import { ADMIN, START, TOKENS } from "../support/fleet.js";
import { token } from "../support/jwt.js";

export const SETTINGS = { ...TOKENS, JWT_SECRET: "a-secret-of-thirty-two-characters" };
/** Seconds from the tests' usual start, which is in January. */
export const [DECEMBER, JANUARY] = [-20 * 86_400, 0];
export const dateAt = (secs) => new Date(START + secs * 1000).toISOString().slice(0, 19).replace("T", " ");

const credential = (sub) => ({ authorization: `Bearer ${token({ sub }, SETTINGS.JWT_SECRET)}` });

export function business(send) {
  const call = async (method, route, body, headers = ADMIN) =>
    (await send(`/.rltbe/${route}`, { method, headers, body: body && JSON.stringify(body) })).json;
  const post = (route, body, headers) => call("POST", route, body, headers);
  const use = (customer, cost) => post("check", { endpoint: "/v1/a", ip: "::1", headers: credential(customer), cost });
  const logIn = (ip) => post("check", { endpoint: "/login", ip });
  const askForMore = (customer) =>
    post("requests", { rule: "monthly", quota: "50/month", reason: "launch" }, credential(customer));

  return {
    async december() {
      await use("acme", 7);
      await use("globex", 2);
    },

    async january() {
      for (const [customer, cost] of Object.entries({ acme: 3, globex: 10, initech: 4, hooli: 1 })) {
        await use(customer, cost);
      }
      await post("reset", { rule: "monthly", key: "initech" });
      await use("initech", 1);

      for (let turn = 0; turn < 5; turn++) await Promise.all(["192.0.2.1", "192.0.2.2"].map(logIn));
      await post("reset", { rule: "login", key: "192.0.2.2" });
      const rules = await call("GET", "rules");
      rules.rules[1].rate = "8/30day";
      await call("PUT", "rules?guard=1day", rules);
      await logIn("192.0.2.3");
      await call("PUT", "rules", { ...rules, exempt: { path: "/health" } });
      await post("rollback");

      await post("overrides", { rule: "per-ip", key: "203.0.113.9", block: true, note: 'a "scraper"' });
      await post("overrides", { rule: "monthly", key: "hooli", exempt: true, for: "30d" });
      await post("overrides", { rule: "login", key: "192.0.2.4", rate: "20/30day", burst: 12 });
      const removed = await post("overrides", { rule: "per-ip", key: "203.0.113.10", block: true });
      await call("DELETE", `overrides/${removed.id}`);
      await askForMore("acme");
      await post(`requests/${(await askForMore("globex")).id}/approve`, { for: "30d" });
      await post(`requests/${(await askForMore("initech")).id}/decline`);
      await call("GET", "status");
    },

    /** What the stores hold, as operators and clients see it. */
    async readBack() {
      const seen = {};
      const usage = ["current", "previous"].map((period) => `usage?rule=monthly&period=${period}`);
      for (const route of [...usage, "overrides", "requests", "revisions", "rules"]) {
        seen[route] = await call("GET", route);
      }
      const metrics = (await send("/.rltbe/metrics", { headers: ADMIN })).text.split("\n");
      seen.counters = metrics.filter((line) => /^rltbe_(allowed|denied)_total/.test(line));
      for (const customer of ["acme", "globex", "initech"]) {
        const { budgets } = await call("GET", "budget?path=/v1/a", undefined, credential(customer));
        seen[customer] = { state: budgets[1].request.state, left: (await use(customer, 1)).headers.RateLimit };
        seen[customer].left = seen[customer].left.match(/"monthly";r=(\d+)/)[1];
      }
      for (const ip of ["192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4", "203.0.113.9", "203.0.113.10"]) {
        const { allowed, remaining } = await logIn(ip);
        seen[ip] = { allowed, remaining: remaining && Math.floor(remaining) };
      }
      return seen;
    },
  };
}
