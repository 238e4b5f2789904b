#!/usr/bin/env node
// `npx rltbe`.

import { command } from "./command.js";
import { init } from "./init.js";

const args = process.argv.slice(2);
const { status, out, err } = args[0] === "init" ? init(args.slice(1)) : await command(args);
// A reader such as `head` may leave early.
process.stdout.on("error", () => {}).write(out);
process.stderr.write(err);
process.exitCode = status;
