// A coarse limiter for while the Wasm cannot run: requests per address in each second.

import { fallback as builtIn } from "rltbe:rules";
import { problem } from "./origin.js";

const DEFAULT_PER_SECOND = 100;
const MOST_ADDRESSES = 50_000;
const MARK = { "x-ratelimit-strategy": "fallback", "retry-after": "1" };

/** The `fallback` of the rules last in force, once the Wasm has said. @type {unknown} */
let told;
let second = 0;
/** @type {Map<string, number>} */
const counts = new Map();

/** @param {string} json */
export function setFallback(json) {
  told = JSON.parse(json);
}

/** @param {unknown} rules RLTBE_RULES, which nothing has validated. */
function configured(rules) {
  try {
    return rules ? (typeof rules === "string" ? JSON.parse(rules) : rules).fallback : builtIn;
  } catch {
    return builtIn;
  }
}

/** An IPv6 client has a whole /64. @param {string} address */
function client(address) {
  if (address.includes(".")) return address.slice(address.lastIndexOf(":") + 1);
  const [head, tail = []] = address.split("::").map((half) => half.split(":").filter(Boolean));
  const zeros = Array(Math.max(0, 8 - head.length - tail.length)).fill("0");
  return [...head, ...zeros, ...tail].slice(0, 4).join(":");
}

/**
 * Adds X-RateLimit-Strategy to the response. The origin trusts RLTBE-* headers, so a client's own are removed.
 * @param {Request} request
 * @param {Env} env
 * @returns {import("./relay.js").Pass}
 */
function pass(request, env) {
  const forged = [...request.headers.keys()].filter((name) => /^rltbe[-_]/.test(name));
  const ours = {
    "RLTBE-Origin-Secret": String(env.RLTBE_ORIGIN_SECRET ?? "").trim(),
    "RLTBE-Client-IP": env.RLTBE_ORIGIN && request.headers.get("cf-connecting-ip"),
  };
  const sets = Object.entries(ours).map(([name, value]) => (value ? `set\n${name}\n${value}\n` : ""));
  const edits = [...forged.map((name) => `delete\n${name}\n\n`), ...sets].join("");
  return { delay: 0, request: edits, response: "set\nX-RateLimit-Strategy\nfallback\n" };
}

/**
 * @param {Request} request
 * @param {Env} env
 */
export function fallBack(request, env) {
  told ??= configured(env.RLTBE_RULES) ?? "limit";
  // The Worker's own routes carry tokens that the origin must not see.
  if (told === "closed" || /^[^/]*\/\/[^/]*\/\.rltbe\//.test(request.url)) {
    return problem(503, "Service Unavailable", "The rate limiter is restarting. Retry in 1 second.", MARK);
  }
  if (told === "open") return pass(request, env);

  const now = Math.floor(Date.now() / 1000);
  if (now !== second) counts.clear();
  second = now;
  const key = client((request.headers.get("cf-connecting-ip") ?? "").slice(0, 45));
  const count = (counts.get(key) ?? 0) + 1;
  if (count > 1 || counts.size < MOST_ADDRESSES) counts.set(key, count);
  const most = typeof told === "number" ? told : DEFAULT_PER_SECOND;
  if (count <= most) return pass(request, env);
  return problem(429, "Too Many Requests", `At most ${most} requests a second are allowed. Retry in 1 second.`, MARK);
}
