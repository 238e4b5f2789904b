// What Node does for the command's Wasm. crates/cli/src/system/wasm.rs is the other side.

import { once } from "node:events";
import { closeSync, openSync, readSync } from "node:fs";
import * as http from "node:http";
import * as https from "node:https";
import { setTimeout as sleep } from "node:timers/promises";

export { existsSync as exists } from "node:fs";
export const now = Date.now;
export const setting = (/** @type {string} */ name) => process.env[name];
export const announce = (/** @type {string} */ text) => void process.stderr.write(text);

/**
 * The first `most` bytes of a file.
 * @param {string} path
 * @param {number} most
 */
export function read(path, most) {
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

/** @typedef {{ connection: number, after: number, method: string, url: string, token: string | null, body: string | null }} Call */

/** Each has one connection. @type {http.Agent[]} */
const agents = [];

/**
 * @param {Call} call
 * @param {AbortSignal} signal
 * @param {number} most How many bytes of the body are read.
 */
async function send({ connection, method, url, token, body }, signal, most) {
  const { Agent, request } = new URL(url).protocol === "https:" ? https : http;
  agents[connection] ??= new Agent({ keepAlive: true, maxSockets: 1 });
  const headers = {
    "user-agent": "rltbe-doctor",
    ...(token && { authorization: `Bearer ${token}` }),
    ...(body && { "content-type": "application/json" }),
  };
  const sent = request(url, { method, headers, agent: agents[connection], signal });
  // An error after the response has begun shows in its body.
  sent.on("error", () => {}).end(body ?? undefined);
  const response = /** @type {http.IncomingMessage} */ ((await once(sent, "response", { signal }))[0]);
  const chunks = [];
  let length = 0;
  for await (const chunk of response) {
    chunks.push(chunk);
    length += chunk.length;
    if (length >= most) break;
  }
  return {
    status: response.statusCode,
    headers: Object.entries(response.headers).map(([name, value]) => [name, String(value)]),
    body: Buffer.concat(chunks).toString(),
  };
}

/**
 * Makes each call when it is due. Gives each one's answer or its failure, as JSON.
 * @param {string} calls As JSON.
 * @param {number} deadline In milliseconds.
 * @param {number} most
 */
export async function sendAll(calls, deadline, most) {
  const outcomes = JSON.parse(calls).map(async (/** @type {Call} */ call) => {
    await sleep(call.after);
    const signal = AbortSignal.timeout(deadline);
    try {
      return { Ok: await send(call, signal, most) };
    } catch (error) {
      const { message, code } = /** @type {NodeJS.ErrnoException} */ (error);
      return { Err: signal.aborted ? `no answer in ${deadline / 1000} s` : message.trim() || String(code) };
    }
  });
  return JSON.stringify(await Promise.all(outcomes));
}
