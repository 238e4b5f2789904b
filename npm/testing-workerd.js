// `rltbe/testing` for tests that run inside workerd, where the real ledger is at hand.

import { Limiter } from "../src/js/limiter.js";

/** @type {typeof import("./testing.d.ts").useMemoryLedger} */
export function useMemoryLedger() {
  throw new Error("Tests in workerd have Durable Objects, so export `Ledger` and bind it as RLTBE_LEDGER.");
}

/** @type {typeof import("./testing.d.ts").resetAll} */
export const resetAll = () => Limiter.forgetAll();
