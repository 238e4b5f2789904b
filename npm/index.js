// The package's main entry.

export { Ledger, LimiterService } from "../src/js/classes.js";
export { limiter } from "../src/js/library.js";
export { proxy } from "../src/js/proxy.js";
