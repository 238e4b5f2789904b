// Who is at the other end of a request of node:http.

/**
 * The address that connected. Over a Unix socket only a proxy on this machine can, so that is trusted to name
 * its own peer.
 * @param {import("node:http").IncomingMessage} request
 */
export function peerOf({ socket, headers }) {
  // A client that has dropped its TCP connection has no address either, and must not get to choose one.
  const isUnix = socket && !socket.remoteAddress && !socket.localAddress && !socket.destroyed;
  return isUnix ? `${headers["x-forwarded-for"] ?? ""}`.split(",").at(-1)?.trim() : socket?.remoteAddress;
}
