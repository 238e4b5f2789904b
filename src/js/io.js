// The I/O that the Rust side starts. Each call ends by a deadline, so no future is left waiting.

const DEADLINE = 5000;
const BODY_DEADLINE = 20_000;
const CACHE = "rltbe";

/**
 * @template T
 * @param {number} millis
 * @param {(signal: AbortSignal) => Promise<T>} work
 * @returns {Promise<T>}
 */
function within(millis, work) {
  const controller = new AbortController();
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => {
      reject(new Error(`no answer within ${millis} ms`));
      controller.abort();
    }, millis);
    work(controller.signal)
      .then(resolve, reject)
      .finally(() => clearTimeout(timer));
  });
}

/** @param {number} millis */
export function sleep(millis) {
  return scheduler.wait(millis);
}

/**
 * Reads a copy of the body, and stops once it has more than `most` bytes.
 * @param {Request} request
 * @param {number} most
 */
export function readBody(request, most) {
  return within(BODY_DEADLINE, async () => {
    const reader = request.clone().body?.getReader();
    const chunks = [];
    for (let size = 0; reader && size <= most; ) {
      const { done, value } = await reader.read();
      if (done) break;
      chunks.push(value);
      size += value.byteLength;
    }
    reader?.cancel().catch(() => {});
    return new Blob(chunks).arrayBuffer();
  });
}

/**
 * @param {DurableObjectNamespace} namespace
 * @param {string} name
 * @param {string} body
 * @param {number} timeout
 */
export function callObject(namespace, name, body, timeout) {
  return within(timeout, async () => {
    const object = namespace.get(namespace.idFromName(name));
    const response = await object.fetch("https://ledger/", { method: "POST", body });
    if (!response.ok) throw new Error(`the ledger answered ${response.status}`);
    return response.text();
  });
}

/**
 * @param {string} url
 * @param {string} pairs Headers as OTEL_EXPORTER_OTLP_HEADERS gives them: `name=value,name=value`.
 * @param {string} body
 */
export function postJson(url, pairs, body) {
  return within(DEADLINE, async (signal) => {
    const headers = new Headers({ "content-type": "application/json" });
    for (const [, name = "", value = ""] of pairs.matchAll(/([^=,\s]+)\s*=([^,]*)/g)) {
      headers.set(name, decodeURIComponent(value));
    }
    const response = await fetch(url, { method: "POST", headers, body, signal, redirect: "manual" });
    await response.body?.cancel();
    if (!response.ok) throw new Error(`the collector answered ${response.status}`);
  });
}

/** @param {string} url */
export function cacheGet(url) {
  return within(DEADLINE, async () => (await (await caches.open(CACHE)).match(url))?.text());
}

/**
 * @param {string} url
 * @param {string} text
 * @param {number} secs
 */
export function cachePut(url, text, secs) {
  const entry = new Response(text, { headers: { "cache-control": `max-age=${secs}` } });
  return within(DEADLINE, async () => (await caches.open(CACHE)).put(url, entry));
}

/**
 * @param {KVNamespace} kv
 * @param {string} key
 */
export function kvGet(kv, key) {
  return within(DEADLINE, async () => kv.get(key));
}

/**
 * @param {KVNamespace} kv
 * @param {string} key
 * @param {string} text
 */
export function kvPut(kv, key, text) {
  return within(DEADLINE, async () => kv.put(key, text));
}

const ALGORITHMS = {
  HS256: { name: "HMAC", hash: "SHA-256" },
  RS256: { name: "RSASSA-PKCS1-v1_5", hash: "SHA-256" },
  ES256: { name: "ECDSA", hash: "SHA-256", namedCurve: "P-256" },
};

/**
 * @param {keyof typeof ALGORITHMS} name
 * @param {string} key The secret for HS256, and otherwise a JSON Web Key.
 * @param {string} signed
 * @param {Uint8Array} signature
 */
export async function verify(name, key, signed, signature) {
  const [algorithm, utf8] = [ALGORITHMS[name], new TextEncoder()];
  const imported = await (name === "HS256"
    ? crypto.subtle.importKey("raw", utf8.encode(key), algorithm, false, ["verify"])
    : crypto.subtle.importKey("jwk", JSON.parse(key), algorithm, false, ["verify"]));
  return crypto.subtle.verify(algorithm, imported, signature, utf8.encode(signed));
}
