// Builds the Worker into build/NAME/: worker.js and rltbe.wasm. Wrangler runs this by itself.
// The build named "trap" traps on request, and exists only for tests.

import { existsSync, readFileSync } from "node:fs";
import { checkEnvironments } from "./environments.js";
import { bind, bundle, compile } from "./tools.js";

const name = process.argv[2] ?? "worker";
const build = `build/${name}`;

if (!process.env.RLTBE_RULES_FILE) {
  const found = ["rules.json", "rules.yaml", "rules.yml"].filter(existsSync);
  if (found.length !== 1) {
    console.error(`Keep exactly one of rules.json and rules.yaml. Found: ${found.join(", ") || "neither"}.`);
    process.exit(1);
  }
  process.env.RLTBE_RULES_FILE = found[0];
}

const { wasm, written } = compile(`--features ${name === "trap" ? "trap" : "proxy"}`);
bind(wasm, build, "rltbe", "--experimental-reset-state-function");
const rules = readFileSync(`${written}/rules.json`, "utf8");
const prepared = await checkEnvironments(build, rules).catch((error) => {
  console.error(`error: ${error.message}`);
  process.exit(1);
});
await bundle(
  { entryPoints: ["src/js/worker.js"], outfile: `${build}/worker.js` },
  { build, platform: "./src/js/workerd.js", wasm: "./rltbe.wasm", rules, prepared },
);
