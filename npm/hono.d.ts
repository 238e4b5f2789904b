import type { Context, Env, MiddlewareHandler } from "hono";
import type { AnyEnv, Found, Limiter, MiddlewareOptions, Options, RequestDecision, RulesFile } from "./index.js";

declare module "hono" {
  interface ContextVariableMap {
    rltbe: RequestDecision;
  }
}

export interface HonoOptions<E extends Env, Name extends string = string>
  extends MiddlewareOptions<Name, Context<E>>,
    Pick<Options<E["Bindings"]>, "address"> {
  /** Finds a request's customer, in place of the rules' `customers`. */
  customer?: (request: Request, env: E["Bindings"], context: Context<E>) => Found;
}

/**
 * Middleware, as in `app.use(rateLimit(limits))`. The handler has the decision as `c.get("rltbe")`.
 * Throws if the rules are not valid, or if it could never find the key of one.
 */
export function rateLimit<E extends Env = AnyEnv, const Name extends string = string>(
  limits: Limiter<AnyEnv, Name> | RulesFile<Name>,
  options?: HonoOptions<E, NoInfer<Name>>,
): MiddlewareHandler<E>;
