// A viewer-request function for Lambda@Edge.

import { setTimeout as sleep } from "node:timers/promises";
import { LAMBDA_EDGE, NO_BODY } from "../src/js/flags.js";
import { edit } from "../src/js/headers.js";
import { Mount } from "../src/js/mount.js";
import { checkOptions } from "../src/js/options.js";

/** @import { EdgeHeaders, EdgeRequest } from "./lambda-edge.d.ts" */

/** CloudFront answers 502 if a function's response has one of these. */
const RESERVED =
  /^(cdn-loop|connection|content-length|expect|host|keep-alive|proxy-.*|trailer|transfer-encoding|upgrade|via|x-(accel-.*|amz-cf-.*|amzn-.*|cache|edge-.*|forwarded-proto|real-ip))$/;
/** An instance freezes once it has answered, so it first waits for reports to the ledger, until this long after the call began. */
const BACKGROUND_MILLIS = 2200;

/** @param {EdgeHeaders} headers */
function editable(headers) {
  const set = (/** @type {string} */ key, /** @type {string} */ value) => {
    if (!RESERVED.test(key.toLowerCase())) headers[key.toLowerCase()] = [{ key, value }];
  };
  const get = (/** @type {string} */ name) =>
    Object.hasOwn(headers, name) ? headers[name].map(({ value }) => value).join(name === "cookie" ? "; " : ", ") : null;
  return {
    get,
    set,
    delete: (/** @type {string} */ name) => void delete headers[name],
    /** @type {View["headers"]["forEach"]} */
    forEach(each) {
      for (const name in headers) each(undefined, name);
    },
  };
}

/**
 * @param {EdgeRequest} request
 * @returns {View}
 */
function view({ method, uri, querystring, headers, clientIp, body }) {
  const host = headers.host?.[0]?.value.replace(/[/?#].*/s, "") ?? "";
  return {
    method,
    url: `https://${host}${uri}${querystring ? `?${querystring}` : ""}`,
    headers: editable(headers),
    rltbeAddress: clientIp,
    get rltbeRawHeaders() {
      return Object.entries(headers).flatMap(([name, values]) => values.flatMap(({ value }) => [name, value]));
    },
    bytes: new Uint8Array(),
    async readBody() {
      if (body?.inputTruncated) throw new Error("CloudFront shows the limiter only its first 40 KB");
      this.bytes = Buffer.from(body?.data ?? "", body?.encoding === "text" ? "utf8" : "base64");
      return this.bytes.length;
    },
  };
}

/**
 * @param {Promise<unknown>[]} work It may grow meanwhile.
 * @param {number} millis
 */
async function finish(work, millis) {
  const done = new AbortController();
  const all = async () => {
    while (work.length) await Promise.allSettled(work.splice(0));
  };
  await Promise.race([all(), sleep(millis, undefined, { signal: done.signal })]).finally(() => done.abort());
}

/** @type {typeof import("./lambda-edge.d.ts").viewerRequest} */
export function viewerRequest(rules, options = {}) {
  checkOptions(options, ["user", "customer", "env", "log"]);
  const mount = new Mount(rules, options, LAMBDA_EDGE).examine();
  return async (event) => {
    const { request } = event.Records[0].cf;
    const deadline = performance.now() + BACKGROUND_MILLIS;
    /** @type {Promise<unknown>[]} */
    const work = [];
    const ctx = { freezes: true, waitUntil: (/** @type {Promise<unknown>} */ job) => void work.push(job) };
    const flags = request.body ? 0 : NO_BODY;
    const step = await mount.admit({ request: view(request), ctx, flags, about: [request], earlier: undefined });
    const left = Math.max(0, deadline - performance.now());
    await Promise.all([finish(work, left), "delay" in step && step.delay && sleep(step.delay)]);
    if ("status" in step) {
      /** @type {EdgeHeaders} */
      const headers = {};
      edit(editable(headers), step.edits);
      return { status: `${step.status}`, headers, body: step.body };
    }
    edit(editable(request.headers), step.request ?? "");
    return request;
  };
}
