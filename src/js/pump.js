// Moves a response's body to the client, and shows it to a driver on the way.

/** @import { Driver } from "./driver.js" */

const SMALL_READ = 4096;
const LARGE_READ = 128 * 1024;
const MOST_LARGE_READERS = 8;
/** For how many milliseconds events gather before the driver is shown them. */
const GATHERING = 250;
/** Once the client has left, the driver waits this long at most for what has gathered. */
const LAST_READ = 10;

/**
 * Moves a body one chunk at a time, at the client's pace.
 * @param {ByteReader | ReadableStreamDefaultReader} reader
 * @param {WritableStreamDefaultWriter} writer
 * @param {Driver} driver
 * @param {AbortSignal} signal
 */
export async function pump(reader, writer, driver, signal) {
  signal.addEventListener("abort", () => reader.cancel().catch(() => {}));
  try {
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      await driver.read(chunk.value);
      await writer.write(chunk.value);
    }
    await driver.finish();
    await writer.close();
  } catch (error) {
    driver.end();
    await Promise.allSettled([reader.cancel(error), writer.abort(error)]);
  }
}

/**
 * As `pump`, for a fetched stream of uncompressed events, whose chunks are many and small. The runtime carries the client's
 * copy at once, with no script, and the driver reads another now and then. The runtime takes no more from the
 * origin while the client's copy is stuck, so a client that stalls grows neither.
 * @param {ReadableStream} body
 * @param {WritableStream} client
 * @param {Driver} driver
 * @param {AbortSignal} signal
 */
export async function carry(body, client, driver, signal) {
  const [carried, copy] = body.tee();
  const reader = new ByteReader(copy);
  let state = /** @type {"flowing" | "whole" | "cut"} */ ("flowing");
  let wake = () => {};
  const gather = () =>
    new Promise((resolve) => {
      const timer = setTimeout(resolve, GATHERING);
      wake = () => resolve(clearTimeout(timer));
    });
  /** @param {"whole" | "cut"} how */
  const stop = (how) => {
    if (state !== "flowing") return;
    state = how;
    wake();
    if (how === "cut") setTimeout(() => reader.cancel().catch(() => {}), LAST_READ);
  };

  // A client may leave as soon as it has the count, before the driver has.
  driver.outliveClient();
  signal.addEventListener("abort", () => stop("cut"));
  const sent = carried.pipeTo(client, { preventClose: true, signal }).then(
    () => stop("whole"),
    () => stop("cut"),
  );
  try {
    for (;;) {
      const wasCut = state === "cut";
      const { done, value } = await reader.read();
      if (done) break;
      await driver.read(value);
      if (wasCut && !reader.wasFilled) break;
      if (state === "flowing" && value.length < SMALL_READ) await gather();
    }
  } catch {
    // The pipe fails too, and tells the client.
  }
  await driver.finish();
  await Promise.allSettled([reader.cancel(), sent]);
  if (state === "whole") await client.close().catch(() => {});
}

/**
 * Reads a fetched body. The runtime's own reader gives 4 KiB at a time, and each read has its cost, so
 * a few streams at once get a larger buffer for as long as they fill it.
 */
export class ByteReader {
  static #large = new Set();
  #reader;
  #buffer = new ArrayBuffer(SMALL_READ);
  /** How many more reads may be large, unless one of them brings much. */
  #credit = 0;
  /** The last read took all that it had room for, so more may be waiting. */
  wasFilled = false;

  /** @param {ReadableStream} body */
  constructor(body) {
    this.#reader = body.getReader({ mode: "byob" });
  }

  /** The chunk is good until the next read. */
  async read() {
    const large = ByteReader.#large;
    large.delete(this);
    if (this.#credit > 0 && large.size < MOST_LARGE_READERS) large.add(this);
    const size = large.has(this) ? LARGE_READ : SMALL_READ;
    if (this.#buffer.byteLength !== size) this.#buffer = new ArrayBuffer(size);
    const chunk = await this.#reader.read(new Uint8Array(this.#buffer));
    if (chunk.done) {
      large.delete(this);
    } else {
      this.#buffer = chunk.value.buffer;
      this.wasFilled = chunk.value.length === size;
      this.#credit = chunk.value.length < SMALL_READ ? this.#credit - 1 : 4;
    }
    return chunk;
  }

  /** @param {unknown} [reason] */
  cancel(reason) {
    ByteReader.#large.delete(this);
    return this.#reader.cancel(reason);
  }
}
