// The ready-made Worker.

import prepared from "rltbe:prepared";
import rules from "rltbe:rules";
import { proxy } from "./limiter.js";
import { keepPrepared } from "./prepared.js";

export { Ledger, LimiterService } from "./classes.js";

keepPrepared(prepared);

export default proxy(rules);
