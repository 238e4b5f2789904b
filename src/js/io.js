// The I/O that the Rust side starts. Each call ends within `millis`, so no future is left waiting.
// `io_error` in platform.rs reads what these throw.

/**
 * @typedef {object} Begun A body that `readBody` has begun to read.
 * @property {Uint8Array} bytes
 * @property {boolean} done
 * @property {ReadableStreamDefaultReader} reader
 * @property {Promise<ReadableStreamReadResult>} [reading]
 */

const CACHE = "rltbe";
/** Enough to tell one of Cloudflare's own errors. */
const START_OF_404 = 15;
/** The key under which a request keeps its `Begun`. */
export const BEGUN = Symbol.for("rltbe.body");

let generation = 0;

/** Lets no call that is under way come back, because the Wasm that made it is gone. */
export function abandon() {
  generation += 1;
}

/**
 * @template T
 * @param {number} millis
 * @param {(signal: AbortSignal) => Promise<T>} work
 * @returns {Promise<T>}
 */
function within(millis, work) {
  const controller = new AbortController();
  const began = generation;
  return new Promise((resolve, reject) => {
    const fail = (/** @type {unknown} */ error) => began === generation && reject(error);
    const timer = setTimeout(() => {
      fail({ timedOutAfter: millis });
      controller.abort();
    }, millis);
    work(controller.signal)
      .then((result) => began === generation && resolve(result), fail)
      .finally(() => clearTimeout(timer));
  });
}

/** What ends each sleep that is under way in Node. @type {Set<() => void>} */
const sleepers = new Set();
let wakesAtExit = false;

/** In Node, it keeps no process from ending. @param {number} millis */
export function sleep(millis) {
  const began = generation;
  return new Promise((resolve) => {
    const wake = () => {
      sleepers.delete(wake);
      if (began === generation) resolve(0);
    };
    Object(setTimeout(wake, millis)).unref?.();
    if (wakesAtExit) sleepers.add(wake);
  });
}

/**
 * Ends every sleep when the process has nothing else to do, so that it reports what it has gathered before it exits.
 * @param {{ on(event: "beforeExit", listener: () => void): unknown }} process
 */
export function wakeAtExit(process) {
  wakesAtExit = true;
  process.on("beforeExit", () => {
    for (const wake of [...sleepers]) wake();
  });
}

/**
 * @param {number} millis
 * @param {() => unknown} find The program's own lookup of a customer.
 */
export function lookUp(millis, find) {
  return within(millis, async () => JSON.stringify((await find()) || undefined));
}

/**
 * Reads the body, and stops once it has more than `most` bytes. What was read is left on the request,
 * for relay.js to send on. A clone would do that, but it keeps each chunk apart, however small.
 * @param {number} millis
 * @param {Request | View} request
 * @param {number} most
 */
export function readBody(millis, request, most) {
  return within(millis, async (signal) => {
    if ("readBody" in request) return request.readBody(most, signal);
    if (!request.body) return 0;
    /** @type {Begun} */
    const begun = Reflect.get(request, BEGUN) ?? {
      bytes: new Uint8Array(),
      reader: request.body.getReader(),
      done: false,
    };
    Reflect.set(request, BEGUN, begun);
    for (let room = begun.bytes; begun.bytes.length <= most; ) {
      begun.reading = begun.reader.read();
      const { done, value } = await begun.reading;
      // Past the deadline, this chunk is for relay.js.
      if (signal.aborted) break;
      Object.assign(begun, { done, reading: undefined });
      if (done) break;
      const size = begun.bytes.length + value.length;
      if (size > room.length) {
        room = new Uint8Array(Math.max(size, most));
        room.set(begun.bytes);
      }
      room.set(value, begun.bytes.length);
      begun.bytes = room.subarray(0, size);
    }
    return begun.bytes.length;
  });
}

/**
 * @param {Request | View} request
 * @param {Uint8Array} start
 */
export function copyBody(request, start) {
  if (start.length) start.set((Reflect.get(request, BEGUN) ?? request).bytes.subarray(0, start.length));
}

/**
 * @param {number} millis
 * @param {Env} env
 * @param {string} name
 * @param {string} body
 */
export function callObject(millis, env, name, body) {
  return within(millis, async () => {
    const { RLTBE_LEDGER: all, RLTBE_LEDGER_JURISDICTION: jurisdiction, RLTBE_LEDGER_LOCATION: locationHint } = env;
    const namespace = jurisdiction ? all.jurisdiction(jurisdiction) : all;
    const object = namespace.get(namespace.idFromName(name), locationHint ? { locationHint } : {});
    const response = await object.fetch("https://ledger/", { method: "POST", body }).catch((error) => {
      throw error.overloaded ? { ledgerIsOverloaded: true } : error;
    });
    if (!response.ok) throw new Error(`the ledger answered ${response.status}`);
    return response.text();
  });
}

/**
 * The text of a stream, or as much as shows it to be over `most` bytes.
 * @param {ReadableStream<Uint8Array> | null} stream
 * @param {number} most
 */
async function textOf(stream, most) {
  const chunks = [];
  let size = 0;
  for await (const chunk of stream ?? []) {
    chunks.push(chunk);
    size += chunk.length;
    if (size > most) break;
  }
  return new Blob(chunks).text();
}

/**
 * @param {Env} env
 * @param {string} name
 */
function binding(env, name) {
  const bound = Reflect.get(env, name);
  if (typeof bound !== "object") throw new Error(`there is no binding ${name}`);
  return bound;
}

/**
 * @param {number} millis
 * @param {Env} env
 * @param {string | undefined} service
 * @param {string} url
 * @param {Headers} headers
 * @param {string | undefined} body
 * @param {number} most
 */
export function call(millis, env, service, url, headers, body, most) {
  return within(millis, async (signal) => {
    /** @type {Pick<Fetcher, "fetch">} */
    const source = service ? binding(env, service) : globalThis;
    const method = body === undefined ? "GET" : "POST";
    const response = await source.fetch(url, { method, headers, body, signal, redirect: "manual" }).catch((error) => {
      // Node says only "fetch failed".
      throw error?.cause?.code ? new Error(`${error.message}: ${error.cause.code}`) : error;
    });
    const { status, body: stream } = response;
    const retryAfter = response.headers.get("retry-after");
    return { status, retryAfter, text: await textOf(stream, status === 404 ? START_OF_404 : most) };
  });
}

/**
 * @param {number} millis
 * @param {Env} env
 * @param {string} name
 * @param {string} key
 * @param {number} most
 */
export function kvGet(millis, env, name, key, most) {
  return within(millis, async () => {
    /** @type {KVNamespace} */
    const kv = binding(env, name);
    const value = await kv.get(key, "stream");
    return value && textOf(value, most);
  });
}

/**
 * @param {number} millis
 * @param {Env} env
 * @param {string} name
 * @param {string} key
 * @param {string} text
 */
export function kvPut(millis, env, name, key, text) {
  return within(millis, async () => binding(env, name).put(key, text));
}

/**
 * @param {number} millis
 * @param {string} url
 */
export function cacheGet(millis, url) {
  return within(millis, async () => (await (await caches.open(CACHE)).match(url))?.text());
}

/**
 * @param {number} millis
 * @param {string} url
 * @param {string} text
 * @param {number} secs
 */
export function cachePut(millis, url, text, secs) {
  const entry = new Response(text, { headers: { "cache-control": `max-age=${secs}` } });
  return within(millis, async () => (await caches.open(CACHE)).put(url, entry));
}

/** @type {Record<string, string>} */
const FAMILIES = { HS: "HMAC", RS: "RSASSA-PKCS1-v1_5", PS: "RSA-PSS", ES: "ECDSA", Ed: "Ed25519" };

/**
 * @param {number} millis
 * @param {string} name As a token names its algorithm, such as PS256.
 * @param {string} key The secret for HS256, and otherwise a JSON Web Key.
 * @param {string} signed
 * @param {Uint8Array} signature
 */
export function verify(millis, name, key, signed, signature) {
  return within(millis, async () => {
    const jwk = name === "HS256" ? undefined : JSON.parse(key);
    const bits = name.slice(2);
    const utf8 = new TextEncoder();
    const family = FAMILIES[name.slice(0, 2)];
    const sized = { hash: `SHA-${bits}`, saltLength: Number(bits) / 8, namedCurve: jwk?.crv };
    const algorithm = { name: family, ...(family !== "Ed25519" && sized) };
    const imported = await (jwk
      ? crypto.subtle.importKey("jwk", jwk, algorithm, false, ["verify"])
      : crypto.subtle.importKey("raw", utf8.encode(key), algorithm, false, ["verify"]));
    return (await crypto.subtle.verify(algorithm, imported, signature, utf8.encode(signed))) ? "genuine" : undefined;
  });
}
