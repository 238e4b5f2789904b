// A request of Hono's whose body earlier middleware has read, as the Wasm reads it.

/** @import { HonoRequest } from "hono" */

const LOST = "earlier middleware has read it through `c.req.raw`. Read it through `c.req`, which keeps a copy";

/** The text fields of a form, as a browser would send them without files. @param {FormData} form */
function encoded(form) {
  const fields = [...form].filter(([, value]) => typeof value === "string");
  return new TextEncoder().encode(`${new URLSearchParams(/** @type {string[][]} */ (fields))}`);
}

/**
 * Hono keeps a body in each shape that was asked for. Of a form it may have only the fields.
 * @param {HonoRequest} req
 * @returns {View}
 */
export function viewOfRead(req) {
  const { method, url, cf } = req.raw;
  const isForm = "formData" in req.bodyCache;
  const headers = new Headers(req.raw.headers);
  if (isForm) headers.set("content-type", "application/x-www-form-urlencoded");
  const view = {
    method,
    url,
    cf,
    headers: /** @type {never} */ (headers),
    bytes: new Uint8Array(),
    async readBody() {
      if (!Object.keys(req.bodyCache).length) throw new Error(LOST);
      view.bytes = new Uint8Array(isForm ? encoded(await req.formData()) : await req.arrayBuffer());
      return view.bytes.length;
    },
  };
  return view;
}
