// One place in a program at which a limiter is mounted. All middleware is built on this.

import { noteSender, runtime } from "rltbe:platform";
import { joinDecisions } from "./decision.js";
import { FOLLOWS_LIMITER, MOUNTED, OWN_LOOKUP, USER_FAILED } from "./flags.js";
import { lookUp } from "./io.js";
import { Limiter } from "./limiter.js";
import { checkOptions, keyText } from "./options.js";

/** @import { Options, RequestDecision, Settings } from "../../npm/index.d.ts" */
/** @import { Permit, Step } from "./steps.js" */

/**
 * @typedef {object} Trail The last mount that a request has passed.
 * @property {number} limiter
 * @property {Permit} permit
 * @property {RequestDecision} decision Of all the mounts so far.
 * @property {string | undefined} address
 * @property {Trail | undefined} earlier
 */

/**
 * @typedef {object} Visit One request, as an adapter has it.
 * @property {Request | View} request
 * @property {Request} [original] The standard request that the server made, unless `request` is a view that knows who sent it.
 * @property {unknown} [env] The host's bindings.
 * @property {Background} ctx
 * @property {number} [flags]
 * @property {unknown[]} about What `customer` and `address` are called with. `user` is called with the last of them.
 * @property {Trail | undefined} earlier
 */

/**
 * @typedef {Settings & {
 *   rules?: string | readonly string[],
 *   user?: (subject: never) => unknown,
 *   customer?: (...about: never[]) => unknown,
 *   address?: (...about: never[]) => unknown,
 * }} MountOptions
 */

/** The key under which a program's limiter has the `Limiter` behind it, and its options. */
export const PARTS = Symbol.for("rltbe.parts");
/** The key under which a request, or its framework's context, keeps its `Trail`. */
const TRAIL = Symbol.for("rltbe.trail");

/** @type {(holder: any) => Trail | undefined} */
export const trailOn = (holder) => holder[TRAIL];

/** @type {(holder: any, trail: Trail | undefined) => void} */
export function setTrail(holder, trail) {
  holder[TRAIL] = trail;
}

/**
 * Has the Wasm call `find` if it needs the request's customer. Gives the flag that says so.
 * @param {Request | View} request
 * @param {() => unknown} find
 */
export function offerLookup(request, find) {
  Reflect.set(request, "rltbeCustomer", (/** @type {number} */ millis) => lookUp(millis, find));
  return OWN_LOOKUP;
}

/**
 * One of a mount's callbacks: its own, or else its limiter's, which takes a standard request.
 * @param {((...about: never[]) => unknown) | undefined} own
 * @param {((request: Request, env: never) => unknown) | undefined} limiters
 * @returns {((visit: Visit) => unknown) | undefined}
 */
function callback(own, limiters) {
  if (own) return ({ about }) => own(.../** @type {never[]} */ (about));
  if (!limiters) return undefined;
  return ({ request, original, env = runtime.env }) =>
    limiters(
      /** @type {Request} */ (original ?? /** @type {View} */ (request).toRequest?.()),
      /** @type {never} */ (env),
    );
}

/** A request that a later mount turns away was not served, so it gets back what can be refunded. @param {Trail} [trail] */
function withdraw(trail) {
  for (let mount = trail; mount; mount = mount.earlier) mount.permit.driver?.withdraw();
}

export class Mount {
  #limiter;
  #rules;
  #user;
  #customer;
  #address;

  /**
   * @param {unknown} source Rules, or a limiter.
   * @param {MountOptions} options
   * @param {number} [flags]
   */
  constructor(source, options, flags) {
    /** @type {{ limiter: Limiter, options: Options<never> } | undefined} */
    const parts = Object(source)[PARTS];
    checkOptions(options, ["rules", "user", "customer", "address", ...(parts ? [] : ["env", "log"])]);
    this.#limiter = parts?.limiter ?? new Limiter(/** @type {string} */ (source), options, flags);
    this.#rules = options.rules === undefined ? undefined : [options.rules].flat();
    this.#user = options.user;
    this.#customer = callback(options.customer, parts?.options.customer);
    this.#address = callback(options.address, parts?.options.address);
  }

  /** Throws if it picks a rule that there is not, or could never find the key of one. */
  examine() {
    const [has_user, has_customer] = [this.#user, this.#customer].map(Boolean);
    this.#limiter.examineMount({ rules: this.#rules, has_user, has_customer });
    return this;
  }

  /**
   * Rejects with what `user` has thrown, if a rule needs the user.
   * @param {Visit} visit
   * @returns {Step | Promise<Step>}
   */
  admit(visit) {
    let user;
    try {
      user = this.#user?.(/** @type {never} */ (visit.about.at(-1)));
      if (typeof Object(user).then !== "function") user = keyText(user);
    } catch (error) {
      user = Promise.reject(error);
    }
    if (typeof user === "string") return this.#admitAs(user, visit);
    return Promise.resolve(user)
      .then(keyText)
      .then(
        (found) => this.#admitAs(found, visit),
        (error) => this.#admitDespite(error, visit),
      );
  }

  /**
   * Auth may not have run for a preflight, a health check or an operator, and no rule needs it there.
   * @param {unknown} error
   * @param {Visit} visit
   */
  async #admitDespite(error, visit) {
    const step = await this.#admitAs("", { ...visit, flags: (visit.flags ?? 0) | USER_FAILED });
    if ("status" in step && step.status === 500) throw error || new Error("`user` has failed");
    return step;
  }

  /**
   * @param {string} user
   * @param {Visit} visit
   */
  #admitAs(user, visit) {
    const { request, original, env = runtime.env, ctx, earlier } = visit;
    const limiter = this.#limiter;
    let applied = "";
    for (let mount = earlier; mount; mount = mount.earlier) {
      if (mount.limiter === limiter.number) applied += mount.permit.applied;
    }
    /** @type {Mounting} */
    const mounting = { user, rules: this.#rules, applied, followsLimiter: Boolean(earlier) };
    noteSender(request, { original, env, given: () => this.#address?.(visit), earlier: earlier?.address });

    const customer = this.#customer;
    const lookup = customer ? offerLookup(request, () => customer(visit)) : 0;
    const flags = MOUNTED | lookup | (earlier ? FOLLOWS_LIMITER : 0) | (visit.flags ?? 0);
    const step = limiter.admit(request, limiter.settings(env), ctx, flags, mounting);
    if (!earlier) return step;
    /** @param {Step} step */
    const withdrawnIfRefused = (step) => {
      if ("status" in step) withdraw(earlier);
      return step;
    };
    return step instanceof Promise ? step.then(withdrawnIfRefused) : withdrawnIfRefused(step);
  }

  /**
   * The trail of a request that this mount has let pass.
   * @param {Permit} permit
   * @param {Visit} visit
   * @returns {Trail}
   */
  trailOf(permit, { request, earlier }) {
    const own = /** @type {RequestDecision} */ (permit.decision);
    const decision = earlier ? joinDecisions(earlier.decision, own) : own;
    const address = /** @type {View} */ (request).rltbeAddress;
    return { limiter: this.#limiter.number, permit, decision, address, earlier };
  }
}
