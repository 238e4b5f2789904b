// Checks the rules that each environment of wrangler's configuration would run, with the Wasm just built.

import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { experimental_readRawConfig as readConfig } from "wrangler";

/**
 * Throws if an environment's rules are invalid, or need a ledger that it lacks. Gives what the fallback
 * must know of each set of rules.
 * @param {string} build The folder that holds the Wasm.
 * @param {string} builtIn The rules file, as JSON.
 */
export async function checkEnvironments(build, builtIn) {
  const wasm = await import(pathToFileURL(resolve(build, "rltbe.js")).href);
  wasm.initSync({ module: readFileSync(`${build}/rltbe.wasm`) });
  const { rawConfig, configPath } = await readConfig({});
  const named = Object.entries(rawConfig.env ?? {}).map(([name, config]) => ({ ...config, place: `env.${name}` }));

  return [{ ...rawConfig, place: "the top level" }, ...named].map(({ place, vars = {}, durable_objects }) => {
    const { RLTBE_RULES: variable = "", ...settings } = vars;
    const given = typeof variable === "string" ? variable.trim() : JSON.stringify(variable);
    const ledger = durable_objects?.bindings?.find(({ name }) => name === "RLTBE_LEDGER");
    const opened = wasm.open(given || builtIn, 0, named.length + 1);
    // Secrets are not in the configuration, so those are missed only at run time.
    const env = { ...settings, RLTBE_LEDGER: ledger, RLTBE_SECRET: "unknown" };
    const why = opened instanceof Error ? opened.message : wasm.examine(opened.limiter, env);
    if (why) throw new Error(`${configPath}, ${place}${given ? ", RLTBE_RULES" : ""}: ${why}`);
    return [JSON.stringify(JSON.parse(given || builtIn)), JSON.parse(wasm.forFallback(opened.limiter))];
  });
}
