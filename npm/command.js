// The command's own Wasm, which no Worker's bundle holds.

import { gunzipSync } from "node:zlib";
import * as wasm from "rltbe:command";
import packed from "rltbe:packed/command";

let isStarted = false;

/** Starts it, unless it is running. */
export function command() {
  if (!isStarted) wasm.initSync({ module: gunzipSync(Buffer.from(packed, "base64")) });
  isStarted = true;
  return wasm;
}

/**
 * Rules in YAML as JSON. Throws if they are not valid.
 * @param {string} text
 */
export const fromYaml = (text) => command().from_yaml(text);
