// One place in a program at which a limiter is mounted. All middleware is built on this.

import { adopt, runtime } from "rltbe:platform";
import { joinDecisions } from "./decision.js";
import { pathOf } from "./fallback.js";
import { MOUNTED, OWN_LOOKUP } from "./flags.js";
import { lookUp } from "./io.js";
import { Limiter } from "./limiter.js";
import { checkOptions, keyText } from "./options.js";

/** @import { Options, RequestDecision, Settings } from "../../npm/index.d.ts" */
/** @import { Pass, Step } from "./steps.js" */

/**
 * @typedef {object} Trail The last mount that a request has passed.
 * @property {number} limiter
 * @property {string} applied
 * @property {RequestDecision} decision Of all the mounts so far.
 * @property {string | undefined} address
 * @property {Trail | undefined} earlier
 */

/**
 * @typedef {object} Visit One request, as an adapter has it.
 * @property {Request | View} request
 * @property {Request} [original] The one that the server made, if `request` only stands for it.
 * @property {unknown} [env] The host's bindings.
 * @property {Background} ctx
 * @property {number} [flags]
 * @property {unknown[]} about What `customer` is called with. `user` is called with the last of them.
 * @property {Trail | undefined} earlier
 */

/**
 * @typedef {Settings & Pick<Options<never>, "address"> & {
 *   rules?: string | readonly string[],
 *   user?: (subject: never) => unknown,
 *   customer?: (...about: never[]) => unknown,
 * }} MountOptions
 */

/** The key under which a program's limiter has the `Limiter` behind it, and its options. */
export const PARTS = Symbol.for("rltbe.parts");
/** The key under which a request, or its framework's context, keeps its `Trail`. */
const TRAIL = Symbol.for("rltbe.trail");

/** @type {(holder: object) => Trail | undefined} */
export const trailOn = (holder) => Reflect.get(holder, TRAIL);

/** @type {(holder: object, trail: Trail | undefined) => void} */
export const setTrail = (holder, trail) => void Reflect.set(holder, TRAIL, trail);

/**
 * Has the Wasm call `find` if it needs the request's customer. Gives the flag that says so.
 * @param {Request | View} request
 * @param {() => unknown} find
 */
export function offerLookup(request, find) {
  Reflect.set(request, "rltbeCustomer", (/** @type {number} */ millis) => lookUp(millis, find));
  return OWN_LOOKUP;
}

export class Mount {
  #limiter;
  #rules;
  #user;
  #customer;
  #address;
  /** The `customer` of a limiter that it was given, which takes a standard request. */
  #limitersCustomer;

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
    this.#customer = options.customer;
    this.#address = options.address ?? parts?.options.address;
    this.#limitersCustomer = parts?.options.customer;
  }

  /** Throws if it picks a rule that there is not, or could never find the key of one. */
  examine() {
    const has_customer = Boolean(this.#customer ?? this.#limitersCustomer);
    this.#limiter.examineMount({ rules: this.#rules, has_user: Boolean(this.#user), has_customer });
    return this;
  }

  /**
   * Rejects with whatever `user` throws.
   * @param {Visit} visit
   * @returns {Step | Promise<Step>}
   */
  admit(visit) {
    if (!this.#user) return this.#admitAs("", visit);
    try {
      const user = this.#user(/** @type {never} */ (visit.about.at(-1)));
      if (typeof Object(user).then !== "function") return this.#admitAs(keyText(user), visit);
      return Promise.resolve(user).then(
        (found) => this.#admitAs(keyText(found), visit),
        (error) => this.#admitDespite(error, visit),
      );
    } catch (error) {
      return this.#admitDespite(error, visit);
    }
  }

  /**
   * An operator who calls the limiter's own routes is none of the app's users.
   * @param {unknown} error
   * @param {Visit} visit
   */
  async #admitDespite(error, visit) {
    if (!pathOf(visit.request.url).includes("/.rltbe/")) throw error;
    return this.#admitAs("", visit);
  }

  /**
   * @param {string} user
   * @param {Visit} visit
   */
  #admitAs(user, visit) {
    const { request, original, env = runtime.env, ctx, earlier } = visit;
    const limiter = this.#limiter;
    let applied = earlier ? " " : "";
    for (let mount = earlier; mount; mount = mount.earlier) {
      if (mount.limiter === limiter.number) applied += mount.applied;
    }
    /** @type {Mounting} */
    const mounting = { user, rules: this.#rules, applied };
    Reflect.set(request, "rltbeMounting", mounting);
    adopt(request, original, env, this.#address, earlier?.address);
    const hasLookup = this.#customer ?? this.#limitersCustomer;
    const lookup = hasLookup ? offerLookup(request, () => this.#findCustomer(visit, env)) : 0;
    return limiter.admit(request, limiter.settings(env), ctx, MOUNTED | lookup | (visit.flags ?? 0));
  }

  /**
   * @param {Visit} visit
   * @param {unknown} env
   */
  #findCustomer({ request, about }, env) {
    if (this.#customer) return this.#customer(.../** @type {never[]} */ (about));
    const standard = /** @type {View} */ (request).toRequest?.() ?? /** @type {Request} */ (request);
    return this.#limitersCustomer?.(standard, /** @type {never} */ (env));
  }

  /**
   * The trail of a request that this mount has let pass.
   * @param {Pass} pass
   * @param {Visit} visit
   * @returns {Trail}
   */
  trailOf(pass, { request, earlier }) {
    const own = /** @type {RequestDecision} */ (pass.decision);
    const decision = earlier ? joinDecisions(earlier.decision, own) : own;
    const address = Reflect.get(request, "rltbeAddress");
    return { limiter: this.#limiter.number, applied: pass.applied, decision, address, earlier };
  }
}
