#!/usr/bin/env node
// `npx rltbe`.

import { closeSync, openSync, readSync } from "node:fs";
import { command } from "./command.js";
import { init } from "./init.js";

/**
 * @param {string} path
 * @param {number} most
 */
function read(path, most) {
  const file = openSync(path, "r");
  const bytes = Buffer.alloc(most);
  try {
    let length = 0;
    for (let more = 1; more > 0 && length < most; length += more)
      more = readSync(file, bytes, length, most - length, null);
    return bytes.subarray(0, length);
  } finally {
    closeSync(file);
  }
}

const args = process.argv.slice(2);
const { status, out, err } = args[0] === "init" ? init(args.slice(1)) : command(args, read);
// A reader such as `head` may leave early.
process.stdout.on("error", () => {}).write(out);
process.stderr.write(err);
process.exitCode = status;
