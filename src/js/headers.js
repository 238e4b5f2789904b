// Headers cross between JavaScript and the Wasm as one text, with a line for each name and each value.

/** @typedef {Pick<Headers, "get" | "set" | "append" | "delete">} Editable */

const EXPOSE = "Access-Control-Expose-Headers";
const REMAINING = "X-RateLimit-Remaining";
const SET_COOKIE = "Set-Cookie";
const CACHES_OWN = [
  "CDN-Cache-Control",
  "Cloudflare-CDN-Cache-Control",
  "Edge-Control",
  "Surrogate-Control",
  "Vercel-CDN-Cache-Control",
  "X-Accel-Expires",
];

let lastTime = { secs: Number.NaN, text: "" };

/** Such as 2026-10-05T12:30:00Z. @param {number} secs Since 1970. */
export function timeText(secs) {
  if (secs !== lastTime.secs) lastTime = { secs, text: new Date(secs * 1000).toISOString().replace(".000", "") };
  return lastTime.text;
}

/**
 * Writes edits as `Edits` in the crate rltbe-service does. An empty value removes its header.
 * @param {[name: string, value: string][]} headers
 */
export function toEdits(headers) {
  return headers.map(([name, value]) => `${name}\n${value}\n`).join("");
}

/** Each name, followed by its value. @param {string} edits */
export const listOf = (edits) => (edits ? edits.split("\n").slice(0, -1) : []);

/**
 * @template {Pick<Headers, "set" | "delete"> & Partial<Editable>} Edited
 * @param {Edited} headers
 * @param {string} edits
 */
export function edit(headers, edits) {
  const lines = edits.split("\n");
  for (let at = 0; at + 1 < lines.length; at += 2) {
    const name = lines[at];
    const value = lines[at + 1];
    if (!value) headers.delete(name);
    else if (name === SET_COOKIE && headers.append) headers.append(name, value);
    else headers.set(name, value);
  }
  return headers;
}

/** @param {string} edits */
export function newHeaders(edits) {
  return edit(new Headers(), edits);
}

/**
 * Whether a shared cache may give a response to another client without asking.
 * @param {string | null} control
 * @param {boolean} isAuthorized Whether the request has Authorization.
 */
function isShared(control, isAuthorized) {
  if (!control || /(^|,)\s*(private|no-store|no-cache)\s*(,|$)/i.test(control)) return false;
  if (isAuthorized && !/\b(public|s-maxage|must-revalidate)\b/i.test(control)) return false;
  const lifetime = control.match(/s-maxage=(\d+)/i) ?? control.match(/max-age=(\d+)/i);
  return lifetime ? Number(lifetime[1]) > 0 : /\bpublic\b/i.test(control);
}

/**
 * Adds an allowed request's limit headers to those of its response. This is `LimitHeaders::add_to` of the
 * crate rltbe-service, which gives the reasons.
 * @param {Editable} headers
 * @param {Pick<import("./steps.js").Permit, "limits" | "isAuthorized" | "mayBeAnyone">} permit
 */
export function addLimits(headers, { limits, isAuthorized, mayBeAnyone }) {
  if (!limits.length) return;
  if (limits[0] === SET_COOKIE) {
    headers.set("Cache-Control", "private, no-store");
    for (const name of CACHES_OWN) headers.delete(name);
  }
  if (Number(headers.get("age")) > 0) {
    headers.delete("RateLimit");
    headers.delete(REMAINING);
  }
  if (!mayBeAnyone && isShared(headers.get("cache-control"), isAuthorized)) return;
  for (let at = 0; at < limits.length; at += 2) {
    const name = limits[at];
    const value = limits[at + 1];
    if (name === REMAINING && Number(headers.get(name) || Number.NaN) < Number(value)) return;
    const joinsList = name.startsWith("RateLimit") && headers.get(name)?.startsWith('"');
    if (joinsList || name === EXPOSE || name === SET_COOKIE) headers.append(name, value);
    else headers.set(name, value);
  }
}
