// Runs before the Worker's own module, which starts its Wasm at once.

export const rig = {
  env: {},
  broken: { wasm: globalThis.WASM_IS_BROKEN },
  calls: { ledger: [], kv: 0, cache: [], beating: 0, billed: { calls: 0, rowsWritten: 0, rowsRead: 0 } },
};
export let memory;

const realNow = Date.now;
WebAssembly.Instance = new Proxy(WebAssembly.Instance, {
  construct(target, parts) {
    if (rig.broken.wasm) throw new WebAssembly.LinkError("out of order");
    const instance = new target(...parts);
    memory = instance.exports.memory;
    return instance;
  },
});
Date.now = () => rig.now ?? realNow();
