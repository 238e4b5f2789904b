// Middleware for Express, Connect and node:http.

import { edit } from "../src/js/headers.js";
import { logError } from "../src/js/log.js";
import { Mount } from "../src/js/mount.js";
import { admit, headersOf } from "./node-mount.js";
import { NodeRequest, warnOfTrustingAll } from "./node-request.js";

/** @import { IncomingMessage, ServerResponse } from "node:http" */

/**
 * The address that Express has found, if the app has told it which proxies to trust.
 * @param {IncomingMessage & { ip?: string, app?: { get?(setting: string): any } }} request
 */
function addressInExpress(request) {
  const trusts = request.app?.get?.("trust proxy fn");
  const trustsAll = trusts?.("198.51.100.1", Number.MAX_SAFE_INTEGER);
  if (trustsAll) warnOfTrustingAll("Express", "trust proxy");
  return trusts && !trustsAll ? request.ip : undefined;
}

/**
 * Hands on what `user` has thrown. A `next` that takes no error would serve the request with no limit.
 * @param {unknown} error
 * @param {ServerResponse} response
 * @param {(error?: unknown) => void} next
 */
function failWith(error, response, next) {
  if (next.length > 0) return next(error);
  logError("user_failed", { message: String(error) });
  if (!response.headersSent) response.writeHead(500).end();
}

/** @type {typeof import("./node.d.ts").rateLimit} */
export function rateLimit(source, options = {}) {
  const mount = new Mount(source, options).examine();
  /** @type {(request: IncomingMessage, response: ServerResponse, next: (error?: unknown) => void) => void} */
  const rltbe = (request, response, next) => {
    const view = new NodeRequest(request, Reflect.get(request, "body"), addressInExpress(request));
    admit(mount, view, request, request, response, {
      next,
      fail: (error) => failWith(error, response, next),
      answer({ status, edits, body }) {
        edit(headersOf(response), edits);
        response.statusCode = status;
        response.end(body);
      },
    });
  };
  // Those of node:http2 have all that is used here.
  return /** @type {never} */ (rltbe);
}
