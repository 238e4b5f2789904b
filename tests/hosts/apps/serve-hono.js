// The Hono app on whichever server this runtime has.

import { createServer } from "node:http2";
import { serve } from "@hono/node-server";
import { makeApp } from "./hono.js";

const options = { hostname: "127.0.0.1", port: Number(process.env.PORT) };
const { fetch } = makeApp();
if (globalThis.Bun) Bun.serve({ ...options, fetch });
else if (globalThis.Deno) Deno.serve(options, fetch);
else serve({ ...options, fetch, ...(process.env.HTTP2 && { createServer }) });
