// The platform in Node, Bun and Deno. The Wasm is in the script itself, so that no bundler can leave it behind.

import { finished } from "node:stream/promises";
import { createBrotliDecompress, createGunzip, createInflate, gunzipSync } from "node:zlib";
import packed from "rltbe:packed/rltbe";
import { decompressWith } from "../../src/js/driver.js";
import { wakeAtExit } from "../../src/js/io.js";

export { fromYaml } from "../command.js";
export * from "./common.js";

/** @type {Record<string, () => import("node:stream").Transform>} */
const DECOMPRESSORS = { gzip: createGunzip, deflate: createInflate, brotli: createBrotliDecompress };

wakeAtExit(process);

decompressWith((format, show) => {
  const stream = DECOMPRESSORS[format]().on("data", show);
  const ended = finished(stream).catch(() => {});
  return {
    write: (chunk) => Promise.race([new Promise((resolve) => stream.write(chunk, resolve)), ended]),
    close() {
      stream.end();
      return ended;
    },
  };
});

export const compiled = () => gunzipSync(Buffer.from(packed, "base64"));
