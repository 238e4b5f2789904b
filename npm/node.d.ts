import type { IncomingMessage, ServerResponse } from "node:http";
import type { Http2ServerRequest, Http2ServerResponse } from "node:http2";
import type { AnyEnv, Found, Limiter, MiddlewareOptions, RequestDecision, RulesFile } from "./index.js";

declare module "node:http" {
  interface IncomingMessage {
    /** Set once the rate limiter has allowed the request. */
    rltbe?: RequestDecision;
  }
}

declare module "node:http2" {
  interface Http2ServerRequest {
    /** Set once the rate limiter has allowed the request. */
    rltbe?: RequestDecision;
  }
}

export interface NodeOptions<Request, Name extends string = string> extends MiddlewareOptions<Name, Request> {
  /** Finds a request's customer, in place of the rules' `customers`. */
  customer?: (request: Request) => Found;
  /** Gives the client's address, in place of the framework's or the socket's. */
  address?: (request: Request) => string | null | undefined;
}

/**
 * Middleware for Express, Connect, node:http and node:http2. It calls `next` if the request is allowed.
 * Throws if the rules are not valid, or if it could never find the key of one.
 */
export function rateLimit<
  Request extends IncomingMessage | Http2ServerRequest = IncomingMessage | Http2ServerRequest,
  const Name extends string = string,
>(
  limits: Limiter<AnyEnv, Name> | RulesFile<Name>,
  options?: NodeOptions<Request, NoInfer<Name>>,
): (request: Request, response: ServerResponse | Http2ServerResponse, next: (error?: unknown) => void) => void;
