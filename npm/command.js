// The command's own Wasm, which no Worker's bundle holds.

import { readFileSync } from "node:fs";
import * as wasm from "rltbe:command";

let isStarted = false;

function start() {
  if (!isStarted) wasm.initSync({ module: readFileSync(`${import.meta.dirname}/../command.wasm`) });
  isStarted = true;
}

/** @param {string[]} args */
export async function command(args) {
  start();
  const [status, out, err] = await wasm.run(args);
  return { status: Number(status), out, err };
}

/**
 * Rules in YAML as JSON. Throws if they are not valid.
 * @param {string} text
 */
export function fromYaml(text) {
  start();
  return wasm.from_yaml(text);
}
