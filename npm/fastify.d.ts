import type { FastifyPluginAsync, FastifyReply, FastifyRequest, HookHandlerDoneFunction } from "fastify";
import type { AnyEnv, Found, Limiter, MiddlewareOptions, RequestDecision, RulesFile } from "./index.js";

declare module "fastify" {
  interface FastifyRequest {
    /** Set once the rate limiter has allowed the request. */
    rltbe?: RequestDecision;
  }
}

export interface FastifyOptions<Name extends string = string> extends MiddlewareOptions<Name, FastifyRequest> {
  /** Finds a request's customer, in place of the rules' `customers`. */
  customer?: (request: FastifyRequest) => Found;
  /** Gives the client's address, in place of `request.ip`. */
  address?: (request: FastifyRequest) => string | null | undefined;
}

export interface PluginOptions<Name extends string = string> extends FastifyOptions<Name> {
  /** A limiter, or rules. */
  limiter: Limiter<AnyEnv, Name> | RulesFile<Name>;
}

/** Limits every route beside it and below it, as in `app.register(rateLimit, { limiter })`. */
export const rateLimit: FastifyPluginAsync<PluginOptions>;

/**
 * A hook for one route's `onRequest` or `preHandler`. Put it after the hook that finds the user.
 * Throws if the rules are not valid, or if it could never find the key of one.
 */
export function rateLimitHook<const Name extends string = string>(
  limits: Limiter<AnyEnv, Name> | RulesFile<Name>,
  options?: FastifyOptions<NoInfer<Name>>,
): (request: FastifyRequest, reply: FastifyReply, done: HookHandlerDoneFunction) => void;
