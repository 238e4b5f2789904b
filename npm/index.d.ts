import type { Rule, Rules as RulesAsRead } from "./dist/rules.js";

/** So that rules may be written `as const`. */
type Frozen<T> = T extends object ? { readonly [Field in keyof T]: Frozen<T[Field]> } : T;
type Named<Name> = Frozen<Omit<Rule, "name">> & { readonly name: Name };

/** A rules file as an object. `Name` is the names of its rules. */
export type Rules<Name extends string = string> = Frozen<Omit<RulesAsRead, "rules">> & {
  readonly rules: Named<Name> | readonly Named<Name>[];
};

/**
 * The rules as an object, or the text of a rules file. An imported JSON file is taken on trust if it names
 * its `$schema`, since TypeScript forgets which strings it holds and the editor checks it anyway.
 */
export type RulesFile<Name extends string = string> = Rules<Name> | string | { $schema: string };

/** What an `env` is until you give its type in a callback. `limiter<Env>(…)` does too, but leaves rule names untyped. */
// biome-ignore lint/suspicious/noExplicitAny: the bindings differ in every project
export type AnyEnv = any;

/** A customer's fields, such as `{ id: "acme", plan: "pro" }`, in up to 4 KiB of JSON. */
export type Customer = object;
export type Found = Customer | null | undefined | Promise<Customer | null | undefined>;

/** One value of a key. An empty one is an error. */
export type KeyValue = string | number | bigint;
/** A value for each part of a rule's key. */
export type Key = KeyValue | readonly KeyValue[];
/** Nothing for a request that is anonymous. */
export type User = KeyValue | null | undefined | Promise<KeyValue | null | undefined>;

/** One cost for all the rules, or one for each rule that it names. */
export type Cost<Name extends string = string> = number | { readonly [Rule in Name]?: number };

/** A line of the log. */
export interface LogEvent {
  level: "info" | "error";
  /** Such as `decision` or `ledger_error`. */
  event: string;
  time: string;
  message?: string;
  [field: string]: unknown;
}

export interface Settings {
  /** Settings such as `RLTBE_LEDGER_URL`, which win over the Worker's bindings or the process's environment. */
  env?: Record<string, unknown>;
  /** Gets each event in place of the console. With `false`, nothing is logged. */
  log?: ((event: LogEvent) => unknown) | false;
}

export interface Options<Env = AnyEnv> extends Settings {
  /**
   * Finds a request's customer, in place of the rules' `customers`. It is called only when a rule needs the
   * customer and no cheaper rule has refused. What it gives is not cached.
   */
  customer?: (request: Request, env: Env) => Found;
  /** Outside Cloudflare: the client's address. Node's servers, Bun and Deno need none. */
  address?: (request: Request, env: Env) => string | null | undefined;
}

/** What all middleware takes. `Subject` is the framework's request, or its context. */
export interface MiddlewareOptions<Name extends string, Subject> extends Settings {
  /** The names of the rules to apply here. Without it, all are applied. */
  rules?: Name | readonly Name[];
  /** Gives the key part `user`, from your own auth. */
  user?: (subject: Subject) => User;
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
  /** A code such as DE. Rules that read this or the next three load only on Cloudflare. */
  country?: string;
  /** A code such as EU. */
  continent?: string;
  asn?: number;
  /** Fields of Cloudflare's `request.cf`. */
  cf?: object;
  customer?: Customer;
  /** Replaces the rules' own costs. */
  cost?: Cost;
  /** For the log. */
  request_id?: string | number;
  timestamp?: string | number;
}

export interface CallOptions<Name extends string = string, Env = AnyEnv> {
  /** Replaces the rules' own costs. */
  cost?: Cost<Name>;
  /** Chooses the tier, and gives the customer's own limits and billing day. */
  customer?: Customer | null;
  /** A Worker's bindings. It may be left out. */
  env?: Env;
  /** Keeps background work going after the response. In a Worker it may be left out. */
  ctx?: Context;
}

/** What middleware tells its handler. */
export interface RequestDecision {
  allowed: boolean;
  /** The size of the tightest limit. It and the next two are null if no rule applies, or if they are not known. */
  limit: number | null;
  remaining: number | null;
  used: number | null;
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
  /** The names of the `degrade` rules that it is over. */
  degraded?: string;
}

export interface Decision<Name extends string = string> extends RequestDecision {
  /**
   * Replaces the charge with what the work really cost. Only the first call counts, and 0 is a refund.
   * If some of the rules were given a cost or have `settle`, one number is for those alone.
   */
  settle(cost: Cost<Name>): Promise<void>;
}

export interface Limiter<Env = AnyEnv, Name extends string = string> {
  /** Charges a key under each of these rules, or under none if one refuses. Throws if the key is missing or empty. */
  limit<Asked extends Name>(
    rules: Asked | readonly Asked[],
    key: Key,
    options?: CallOptions<NoInfer<Asked>, Env>,
  ): Promise<Decision<Asked>>;
  /** What `limit` would decide now, with what is used and left. It charges nothing. */
  peek<Asked extends Name>(
    rules: Asked | readonly Asked[],
    key: Key,
    options?: CallOptions<NoInfer<Asked>, Env>,
  ): Promise<Decision<Asked>>;
  /** Fills a key's buckets. Throws for a quota, which is somebody's bill. */
  reset(rules: Name | readonly Name[], key: Key, options?: Omit<CallOptions<Name, Env>, "cost">): Promise<void>;
  /** Resolves when the ledger has all that was counted so far, and rejects if it does not answer. */
  flush(options?: Pick<CallOptions<Name, Env>, "env" | "ctx">): Promise<void>;
  /** Decides on work that is described as a request, and charges it. Throws if the question makes no sense. */
  check(question: Question, env?: Env, ctx?: Context): Promise<Decision>;
  /** Runs `handler` if the request is allowed, and adds the limit headers. Otherwise gives the refusal. */
  fetch<Given extends Request, Bindings extends Env, Ctx extends Context | undefined>(
    request: Given,
    env: Bindings,
    ctx: Ctx,
    handler: (request: Given & { rltbe: RequestDecision }, env: Bindings, ctx: Ctx) => Response | Promise<Response>,
  ): Promise<Response>;
}

/** A limiter for your own code. Make it once, at the top of a module. Throws if the rules are not valid. */
export function limiter<Env = AnyEnv, const Name extends string = string>(
  rules: RulesFile<Name>,
  options?: Options<Env>,
): Limiter<Env, Name>;

/** The ready-made Worker, which forwards what it allows to the origin. Throws if the rules are not valid. */
export function proxy<Env = AnyEnv>(
  rules: RulesFile,
  options?: Options<Env>,
): { fetch(request: Request, env: Env, ctx?: Context): Response | Promise<Response> };

/** The Durable Object that holds quotas and shared buckets. Export it, and bind it as `RLTBE_LEDGER`. */
export class Ledger {
  private constructor();
}

type ServiceOptions = Pick<CallOptions, "cost" | "customer">;

/** Export it, and other Workers can ask this one's limiter over a service binding. */
export class LimiterService {
  private constructor();
  /** Lets `Service<LimiterService>` type the binding. */
  __WORKER_ENTRYPOINT_BRAND: never;
  /** `name` chooses among several limiters. The default is the first that was made. */
  check(question: Question, name?: string): Promise<Decision>;
  limit(rules: string | readonly string[], key: Key, options?: ServiceOptions, name?: string): Promise<Decision>;
  peek(rules: string | readonly string[], key: Key, options?: ServiceOptions, name?: string): Promise<Decision>;
}
