// Stands in for Cloudflare's edge: each connection gets one isolate, and keeps it.

import { once } from "node:events";
import { connect, createServer } from "node:net";

/** `choose` gives the port for each new connection, from its number. Returns the balancer's URL. */
export async function balance(t, choose) {
  const sockets = [];
  const server = createServer((client) => {
    const isolate = connect(choose(sockets.length / 2), "127.0.0.1");
    for (const socket of [client, isolate]) sockets.push(socket.setNoDelay().on("error", () => {}));
    client.pipe(isolate).pipe(client);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  return `http://127.0.0.1:${server.address().port}`;
}
