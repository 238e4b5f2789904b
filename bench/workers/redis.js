// INCR and EXPIRE on every request. A Worker cannot keep a socket from one request to the next.

import { connect } from "cloudflare:sockets";
import bare from "./bare.js";

export default {
  async fetch(request, env) {
    const [socket, key] = [connect(env.REDIS), `${env.BURST}:${request.headers.get("cf-connecting-ip")}`];
    await socket.writable.getWriter().write(new TextEncoder().encode(`INCR ${key}\r\nEXPIRE ${key} 3600 NX\r\n`));
    const { value } = await socket.readable.getReader().read();
    await socket.close();
    const count = Number.parseInt(new TextDecoder().decode(value).slice(1), 10);
    return count > env.BURST ? new Response("Too many requests", { status: 429 }) : bare.fetch(request, env);
  },
};
