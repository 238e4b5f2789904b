// Builds npm/dist, the made part of the npm package, around the Wasm that build.js has made.
// Given "trap" and a folder, it builds there around the Wasm that traps on request, for tests.

import { copyFileSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { compile as toTypes } from "json-schema-to-typescript";
import { bind, bundle, compile } from "./tools.js";

const [name = "worker", dist = "npm/dist"] = process.argv.slice(2);
if (name === "worker") bind(compile("-p rltbe-cli").wasm, "build/command", "command");

rmSync(dist, { recursive: true, force: true });
const hosts = {
  workerd: { platform: "./src/js/workerd.js", entries: ["index", "hono"] },
  node: { platform: "./npm/platform.js", entries: ["index", "hono", "node", "lambda-edge", "cli"] },
};
for (const [host, { platform, entries }] of Object.entries(hosts)) {
  const entryPoints = entries.map((entry) => `npm/${entry}.js`);
  const parts = { build: `build/${name}`, platform, wasm: "../rltbe.wasm" };
  await bundle({ entryPoints, outdir: `${dist}/${host}`, splitting: true, target: "node20" }, parts);
}
copyFileSync(`build/${name}/rltbe.wasm`, `${dist}/rltbe.wasm`);
copyFileSync("build/command/command.wasm", `${dist}/command.wasm`);

const schema = { ...JSON.parse(readFileSync("docs/rules.schema.json", "utf8")), title: "Rules" };
writeFileSync(
  `${dist}/rules.d.ts`,
  await toTypes(schema, "Rules", { bannerComment: "// Made from rules.schema.json." }),
);
