// Starts a sample origin, and `wrangler dev` in front of it. PORT chooses the Worker's port.

import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";

const origin = createServer(({ method, url }, response) => {
  response.writeHead(200, { "content-type": "application/json" });
  response.end(`${JSON.stringify({ message: "Hello from the sample origin", method, url })}\n`);
});
await once(origin.listen(0, "127.0.0.1"), "listening");

const port = process.env.PORT ?? "8787";
const token = randomBytes(16).toString("hex");
const variables = {
  RLTBE_ORIGIN:
    process.env.RLTBE_ORIGIN ??
    `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (origin.address()).port}`,
  RLTBE_ADMIN_TOKEN: token,
  RLTBE_SECRET: "for local use only, and long enough to sign passes",
};
const flags = Object.entries(variables).flatMap(([name, value]) => ["--var", `${name}:${value}`]);
const wrangler = spawn(
  "wrangler",
  ["dev", "--ip", "127.0.0.1", "--port", port, "--show-interactive-dev-session=false", ...flags],
  {
    stdio: ["inherit", "pipe", "inherit"],
  },
);
wrangler.stdout.on("data", (/** @type {Buffer} */ output) => {
  process.stdout.write(output);
  if (output.includes("Ready on")) {
    console.log(
      `\n  API          http://127.0.0.1:${port}/\n  Dashboard    http://127.0.0.1:${port}/.rltbe/\n  Admin token  ${token}\n`,
    );
  }
});
for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM"])) process.on(signal, () => wrangler.kill(signal));
process.exit((await once(wrangler, "exit"))[0] ?? 0);
