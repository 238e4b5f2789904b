// The client's address, as the fallback reads it.

const MAPPED_IPV4 = 0xffffn;
/** The Workers of all other zones arrive from this one address. */
const OTHER_ZONES = "2a06:98c0:3600::103";

/** An address as the 128 bits of IPv6, unless it is none. @param {string} text */
function bitsOf(text) {
  const address = /^[\d.]+(:\d+)?$/.test(text) ? `::ffff:${text.split(":")[0]}` : text.replace(/^\[|\].*/g, "");
  // The URL parser checks it, and writes it in hex alone.
  const hex = /^[\da-f:.]+$/i.test(address) && URL.parse(`http://[${address}]`)?.hostname.slice(1, -1);
  if (!hex) return undefined;
  const [head, tail = []] = hex.split("::").map((half) => half.split(":").filter(Boolean));
  const groups = [...head, ...Array(8 - head.length - tail.length).fill("0"), ...tail];
  return BigInt(`0x${groups.map((group) => group.padStart(4, "0")).join("")}`);
}

/**
 * The address that connected, or the one that trusted proxies have named.
 * @param {string} peer
 * @param {Pick<Headers, "get">} headers
 * @param {[string, string][]} proxies
 */
export function clientAddress(peer, headers, proxies) {
  const isTrusted = (/** @type {bigint | undefined} */ bits) =>
    bits !== undefined && proxies.some(([first, last]) => BigInt(first) <= bits && bits <= BigInt(last));
  let address = peer;
  for (const hop of (headers.get("x-forwarded-for") ?? "").split(",").reverse()) {
    if (!isTrusted(bitsOf(address)) || bitsOf(hop.trim()) === undefined) break;
    address = hop.trim();
  }
  return address;
}

/**
 * What counts as one client: an IPv4 address, an IPv6 /64, or another zone's Workers.
 * @param {string} address
 * @param {string | null} zone
 */
export function clientKey(address, zone) {
  const bits = bitsOf(address);
  if (address === OTHER_ZONES) return `zone ${zone}`;
  if (bits === undefined) return `name ${address.slice(0, 64)}`;
  return `${bits >> 32n === MAPPED_IPV4 ? bits : bits >> 64n}`;
}
