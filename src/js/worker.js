// The ready-made Worker.

import prepared from "rltbe:prepared";
import rules from "rltbe:rules";
import { keepPrepared } from "./prepared.js";
import { proxy } from "./proxy.js";

export { Ledger, LimiterService } from "./classes.js";

keepPrepared(prepared);

export default proxy(rules);
