// Runs `rltbe doctor`, while this process goes on serving.

import { execFile } from "node:child_process";
import { tmpdir } from "node:os";
import { RLTBE, TOKENS } from "./fleet.js";

/** `token: null` sets none. `command` is the program, if it is not the native one. */
export function doctor(args, { token = TOKENS.RLTBE_ADMIN_TOKEN, cwd = tmpdir(), command = RLTBE } = {}) {
  const env = { PATH: process.env.PATH, ...(token !== null && { RLTBE_ADMIN_TOKEN: token }) };
  return new Promise((resolve) => {
    execFile(command, ["doctor", ...args], { env, cwd }, (error, out, err) =>
      resolve({ status: error ? error.code : 0, out, err }),
    );
  });
}
