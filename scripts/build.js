// Builds the Worker into build/NAME/: worker.js and rltbe.wasm. Wrangler runs this by itself.
// The build named "trap" traps on request, and exists only for tests.

import { existsSync, readFileSync } from "node:fs";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { experimental_readRawConfig as readConfig } from "wrangler";
import { checkEnvironments } from "../npm/environments.js";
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

/** Checks every environment's rules with the Wasm just built. @param {string} rules */
async function prepare(rules) {
  const built = await import(pathToFileURL(resolve(build, "rltbe.js")).href);
  built.initSync({ module: readFileSync(`${build}/rltbe.wasm`) });
  return checkEnvironments(built, await readConfig({}), rules);
}

const { wasm, written } = compile(`--features ${name === "trap" ? "trap" : "proxy"}`);
bind(wasm, build, "rltbe", "--experimental-reset-state-function");
const rules = readFileSync(`${written}/rules.json`, "utf8");
const prepared = await prepare(rules).catch((error) => {
  console.error(`error: ${error.message}`);
  process.exit(1);
});
await bundle(
  { entryPoints: ["src/js/worker.js"], outfile: `${build}/worker.js` },
  {
    build,
    platform: "./src/js/workerd.js",
    wasm: "./rltbe.wasm",
    values: { "rltbe:rules": rules, "rltbe:prepared": prepared },
  },
);
