import type { Rules } from "./dist/rules.js";

export type { Rules };

/**
 * The rules as an object, or the text of a rules file. An imported JSON file is taken on trust if it names
 * its `$schema`, since TypeScript forgets which strings it holds and the editor checks it anyway.
 */
export type RulesFile = Rules | string | { $schema: string };

/** A customer's fields, such as `{ id: "acme", plan: "pro" }`, in up to 4 KiB of JSON. */
export type Customer = object;
export type Found = Customer | null | undefined | Promise<Customer | null | undefined>;

export interface Options<Env = unknown> {
  /**
   * Finds a request's customer, in place of the rules' `customers`. It is called only when a rule needs the
   * customer and no cheaper rule has refused. What it gives is not cached.
   */
  customer?: (request: Request, env: Env) => Found;
  /** Settings such as `RLTBE_LEDGER_URL`, which win over the Worker's bindings or the process's environment. */
  env?: Record<string, unknown>;
  /** Outside Cloudflare: the address that connected. Hono's Node server needs none. */
  address?: (request: Request, env: Env) => string | undefined;
}

/** The part of a Worker's `ExecutionContext` that the limiter uses. */
export interface Context {
  waitUntil(work: Promise<unknown>): void;
}

/** Work to be limited, described as a request so that rules can match it. */
export interface Question {
  /** A path or a whole URL. */
  endpoint: string;
  method?: string;
  /** What the key `user` reads. */
  user_id?: string | number;
  ip?: string;
  headers?: Record<string, string>;
  body?: string;
  /** A code such as DE. Rules that read this or the next two load only on Cloudflare. */
  country?: string;
  /** A code such as EU. */
  continent?: string;
  asn?: number;
  customer?: Customer;
  /** Replaces the cost under every rule. */
  cost?: number;
  /** For the log. */
  request_id?: string | number;
  timestamp?: string | number;
}

export interface Decision {
  allowed: boolean;
  /** What is left of the tightest limit, or null if no rule applies. */
  remaining: number | null;
  /** When that limit is full again, in ISO 8601. */
  reset_time: string;
  /** Seconds until it would be allowed. Null if it is, or if waiting cannot help. */
  retry_after: number | null;
  /** The rules that refuse it. */
  violated: string[];
  /** The limit headers, for a response of your own. */
  headers: Record<string, string>;
  reason?: string;
  detail?: string;
  /** Seconds to wait before doing the work, under a rule with `delay`. */
  delay?: number;
  degraded?: string;
  /** Replaces the charge with what the work really cost. Only the first call counts, and 0 is a refund. */
  settle(cost: number): Promise<void>;
}

export interface Limiter<Env = unknown> {
  /** Runs `handler` if the request is allowed, and adds the limit headers. Otherwise gives the refusal. */
  fetch<Given extends Request, Bindings extends Env, Ctx extends Context | undefined>(
    request: Given,
    env: Bindings,
    ctx: Ctx,
    handler: (request: Given, env: Bindings, ctx: Ctx) => Response | Promise<Response>,
  ): Promise<Response>;
  /** Decides on work that is not a request, and charges it. Throws if the question makes no sense. */
  check(question: Question, env?: Env, ctx?: Context): Promise<Decision>;
}

/** A limiter for your own code. Make it once, at the top of a module. Throws if the rules are not valid. */
export function limiter<Env = unknown>(rules: RulesFile, options?: Options<Env>): Limiter<Env>;

/** The ready-made Worker, which forwards what it allows to the origin. Throws if the rules are not valid. */
export function proxy<Env = unknown>(
  rules: RulesFile,
  options?: Options<Env>,
): { fetch(request: Request, env: Env, ctx?: Context): Response | Promise<Response> };

/** The Durable Object that holds quotas and shared buckets. Export it, and bind it as `RLTBE_LEDGER`. */
export class Ledger {
  private constructor();
}

/** Export it, and other Workers can ask this one's limiter over a service binding. */
export class LimiterService {
  private constructor();
  /** Lets `Service<LimiterService>` type the binding. */
  __WORKER_ENTRYPOINT_BRAND: never;
  /** `name` chooses among several limiters. The default is the first that was made. */
  check(question: Question, name?: string): Promise<Decision>;
}
