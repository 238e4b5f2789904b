// The platform in Next's edge runtime, which has none of Node's modules, and compiles no Wasm as it runs.

import module from "rltbe:module";

export * from "./common.js";

/** Next compiles it outside the sandbox, so wasm-bindgen would not know it for a module. */
export const compiled = () => Object.setPrototypeOf(module, WebAssembly.Module.prototype);

/** @type {(text: string) => string} */
export function fromYaml() {
  throw new Error("In the edge runtime, rules are an object or JSON. Convert YAML with: npx rltbe json rules.yaml");
}
