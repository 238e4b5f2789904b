// `rltbe/testing`: lets each test start with full buckets, and use quotas with no server.

import { Limiter } from "../src/js/limiter.js";
import { loadSqlite, openObject } from "./ledger/object.js";
import { testing } from "./platform/common.js";

testing.isLoaded = true;

/** An empty ledger, in the shape of a binding to Durable Objects. It uses no timer, so fake ones do not hold it up. */
function memoryLedger() {
  /** @type {Map<string, ReturnType<typeof openObject>>} */
  const objects = new Map();
  /** @type {(name: string, message: string) => string} */
  const answer = (name, message) => {
    const object = objects.get(name) ?? openObject(new (loadSqlite().DatabaseSync)(":memory:"));
    objects.set(name, object);
    if (object.isDue(Date.now())) object.wake(Date.now());
    return object.answer(message, Date.now());
  };
  return {
    idFromName: (/** @type {string} */ name) => name,
    get: (/** @type {string} */ name) => ({
      /** @type {(url: string, init: { body: string }) => Promise<Pick<Response, "ok" | "text">>} */
      fetch: async (_, { body }) => ({ ok: true, text: async () => answer(name, body) }),
    }),
  };
}

/** @type {typeof import("./testing.d.ts").useMemoryLedger} */
export function useMemoryLedger() {
  // Without SQLite each limiter keeps the counts itself, which are exact in one process.
  const ledger = loadSqlite() ? { RLTBE_LEDGER: memoryLedger() } : { RLTBE_LEDGER_URL: "", rltbeIsAlone: true };
  testing.settings = {
    ...ledger,
    RLTBE_LEDGER_JURISDICTION: "",
    RLTBE_SECRET: "only-for-tests-and-long-enough-for-passes",
  };
  Limiter.forgetAll();
}

/** @type {typeof import("./testing.d.ts").resetAll} */
export function resetAll() {
  if ("RLTBE_SECRET" in testing.settings) return useMemoryLedger();
  testing.settings = {};
  Limiter.forgetAll();
}
