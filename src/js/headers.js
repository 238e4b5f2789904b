// Headers cross between JavaScript and the Wasm as one text, with a line for each name and each value.

/** @typedef {Pick<Headers, "get" | "set" | "append" | "delete">} Editable */

const OWN_HEADERS = "rltbe";
const EXPOSE = "Access-Control-Expose-Headers";
const REMAINING = "X-RateLimit-Remaining";

/**
 * The headers of a request that are wanted, and the limiter's own.
 * @param {Request | View} request
 * @param {Set<string> | undefined} wanted Without this, all are.
 */
export function headerLines({ headers }, wanted) {
  let lines = "";
  headers.forEach((value, name) => {
    if (wanted && !wanted.has(name) && !name.startsWith(OWN_HEADERS)) return;
    // A view gives only names here, and has not checked its values for line breaks.
    const text = value ?? headers.get(name)?.replaceAll("\n", " ");
    if (text !== undefined) lines += `${name}\n${text}\n`;
  });
  return lines;
}

/**
 * The names of the headers that came more than once.
 * @param {Pick<View, "rltbeRawHeaders">} request
 */
export function repeatedNames({ rltbeRawHeaders: raw = [] }) {
  const seen = new Set();
  /** @type {Set<string>} */
  const repeated = new Set();
  for (let at = 0; at < raw.length; at += 2) {
    const name = raw[at].toLowerCase();
    if (seen.has(name)) repeated.add(name);
    seen.add(name);
  }
  return repeated;
}

/**
 * Writes edits as `Edits` in the crate rltbe-service does. An empty value removes its header.
 * @param {[name: string, value: string][]} headers
 */
export function toEdits(headers) {
  return headers.map(([name, value]) => `${name}\n${value}\n`).join("");
}

/**
 * @template {Pick<Headers, "set" | "delete">} Edited
 * @param {Edited} headers
 * @param {string} edits
 */
export function edit(headers, edits) {
  const lines = edits.split("\n");
  for (let at = 0; at + 1 < lines.length; at += 2) {
    const name = lines[at];
    const value = lines[at + 1];
    if (value) headers.set(name, value);
    else headers.delete(name);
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
 * @param {Pick<import("./steps.js").Pass, "limits" | "isAuthorized" | "mayBeAnyone">} pass
 */
export function addLimits(headers, { limits, isAuthorized, mayBeAnyone }) {
  if (!limits) return;
  if (Number(headers.get("age")) > 0) {
    headers.delete("RateLimit");
    headers.delete(REMAINING);
  }
  if (!mayBeAnyone && isShared(headers.get("cache-control"), isAuthorized)) return;
  const lines = limits.split("\n");
  for (let at = 0; at + 1 < lines.length; at += 2) {
    const name = lines[at];
    const value = lines[at + 1];
    if (name === REMAINING && Number(headers.get(name) || Number.NaN) < Number(value)) return;
    const joinsList = name.startsWith("RateLimit") && headers.get(name)?.startsWith('"');
    if (joinsList || name === EXPOSE) headers.append(name, value);
    else headers.set(name, value);
  }
}
