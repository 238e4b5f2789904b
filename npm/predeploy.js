// `rltbe predeploy`, which wrangler runs before it builds a project from `init`.

import { createRequire } from "node:module";
import { delimiter } from "node:path";
import * as wasm from "rltbe:wasm";
import { start } from "../src/js/wasm.js";
import { checkEnvironments } from "./environments.js";

/** The project's own wrangler, or else the one that npx has put on the PATH. */
function loadWrangler() {
  const require = createRequire(import.meta.url);
  const paths = [process.cwd(), ...(process.env.PATH ?? "").split(delimiter)];
  try {
    return require(require.resolve("wrangler", { paths }));
  } catch (cause) {
    throw new Error("this reads wrangler's configuration with wrangler. Run: npm install --save-dev wrangler", {
      cause,
    });
  }
}

/** @param {string} rules As JSON. */
export async function predeploy(rules) {
  start();
  const config = await loadWrangler().experimental_readRawConfig({});
  if (!config.configPath) throw new Error("there is no wrangler.toml or wrangler.json here");
  checkEnvironments(wasm, config, rules);
}
