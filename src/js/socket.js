// A WebSocket that is only handed on closes unseen. One that holds a ticket is passed through message by message.

/** The bytes that all WebSockets together were last seen to hold unsent. */
let unsent = 0;

/** The codes 1005 and 1006 describe a closing, and may not be sent. @type {Record<number, number>} */
const SENDABLE = { 1005: 1000, 1006: 1011 };

/**
 * Gives the client's end of a socket that leads to the origin's.
 * @param {WebSocket} origin
 * @param {import("./driver.js").Driver} driver
 */
export function bridge(origin, driver) {
  const { 0: client, 1: near } = new WebSocketPair();
  const room = driver.socketRoom;
  let held = 0;
  const count = (now = origin.bufferedAmount + near.bufferedAmount) => {
    unsent += now - held;
    held = now;
  };
  const recount = setInterval(() => count(), 1000);
  driver.ended.then(() => {
    clearInterval(recount);
    count(0);
  });

  /**
   * @param {WebSocket} from
   * @param {WebSocket} to
   */
  const connect = (from, to) => {
    const close = (code = 1011, reason = "") => {
      driver.end();
      for (const socket of [to, from]) {
        if (socket.readyState !== WebSocket.CLOSED) socket.close(SENDABLE[code] ?? code, reason);
      }
    };
    from.binaryType = "arraybuffer";
    from.accept();
    from.addEventListener("message", ({ data }) => {
      if (to.readyState !== WebSocket.OPEN) return;
      // A socket cannot be paused. It may hold as much as it leaves free, and is closed past that.
      count();
      if (held > 0 && held > room - unsent) return close(1013, "The other side is not reading.");
      if (from === origin) driver.bytes += data.byteLength ?? new TextEncoder().encode(data).length;
      to.send(data);
    });
    from.addEventListener("close", ({ code, reason }) => close(code, reason));
    from.addEventListener("error", () => close());
  };
  connect(origin, near);
  connect(near, origin);
  return client;
}
