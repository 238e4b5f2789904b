// The one limiter of every app here. Each app has the same routes, which ../shared-requests.js asks.

import { limiter } from "rltbe";

export const limits = limiter({
  rules: [
    { name: "export", key: "user", rate: "2/day", mode: "estimated" },
    { name: "monthly", key: "user", quota: "10/month" },
    { name: "reports", key: "user", rate: "2/day", mode: "estimated" },
    { name: "per-ip", rate: "2/day", mode: "estimated" },
    { name: "login", key: "body:account", missing: "reject", rate: "1/day", mode: "estimated" },
    { name: "tokens", key: "user", rate: "100/day", mode: "estimated", cost: { reserve: 1, settle: "json:used" } },
  ],
});

/** Calls the method of the limiter that the query names. Gives the status, the headers and the body of the answer. */
export async function call(url) {
  const { method, rules, user, cost } = Object.fromEntries(new URL(url, "http://app").searchParams);
  try {
    const decision = await limits[method](rules.split(","), user, cost ? { cost: JSON.parse(cost) } : {});
    return { status: decision?.allowed === false ? 429 : 200, headers: decision?.headers ?? {}, body: decision ?? {} };
  } catch (error) {
    return { status: 500, headers: {}, body: { error: error.message } };
  }
}

/** `{"used":7}` in Brotli. */
export const BROTLI = Uint8Array.from([0x8b, 0x04, 0x80, ...new TextEncoder().encode('{"used":7}'), 0x03]);
