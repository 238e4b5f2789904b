// Builds npm/dist, the made part of the npm package, around the Wasm that build.js has made.
// Given "trap" and a folder, it builds there around the Wasm that traps on request, for tests.

import { hash } from "node:crypto";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { compile as toTypes } from "json-schema-to-typescript";
import { bind, bundle, compile } from "./tools.js";

const [name = "worker", dist = "npm/dist"] = process.argv.slice(2);
if (name === "worker") bind(compile("-p rltbe-cli").wasm, "build/command", "command");

const wasm = readFileSync(`build/${name}/rltbe.wasm`);
const pack = (/** @type {Buffer} */ bytes) => gzipSync(bytes, { level: 9 }).toString("base64");
const values = {
  "rltbe:build": `${JSON.parse(readFileSync("package.json", "utf8")).version}+${hash("sha256", wasm).slice(0, 12)}`,
  "rltbe:packed/rltbe": pack(wasm),
  "rltbe:packed/command": pack(readFileSync("build/command/command.wasm")),
};
const hosts = {
  workerd: {
    platform: "./src/js/workerd.js",
    wasm: "../rltbe.wasm",
    entries: ["index", "hono", "testing-workerd"],
  },
  edge: { platform: "./npm/platform/edge.js", wasm: "../rltbe.wasm?module", entries: ["index", "hono"] },
  node: {
    platform: "./npm/platform/node.js",
    wasm: "",
    entries: ["index", "hono", "node", "fastify", "lambda-edge", "testing", "cli"],
  },
};

rmSync(dist, { recursive: true, force: true });
for (const [host, { entries, ...parts }] of Object.entries(hosts)) {
  const entryPoints = entries.map((entry) => `npm/${entry}.js`);
  const options = { entryPoints, outdir: `${dist}/${host}`, splitting: true, target: "node20" };
  await bundle(options, { ...parts, build: `build/${name}`, values });
}
writeFileSync(`${dist}/rltbe.wasm`, wasm);

const schema = { ...JSON.parse(readFileSync("docs/rules.schema.json", "utf8")), title: "Rules" };
writeFileSync(
  `${dist}/rules.d.ts`,
  await toTypes(schema, "Rules", { bannerComment: "// Made from rules.schema.json." }),
);
