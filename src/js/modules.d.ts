// What scripts/build.js supplies to the bundle.

declare module "rltbe:module" {
  const module: WebAssembly.Module;
  export default module;
}

declare module "rltbe:rules" {
  export const fallback: unknown;
}

interface Env {
  RLTBE_ORIGIN?: unknown;
  RLTBE_ORIGIN_SECRET?: unknown;
  RLTBE_RULES?: unknown;
  RLTBE_LEDGER: DurableObjectNamespace;
  RLTBE_LEDGER_JURISDICTION?: DurableObjectJurisdiction;
  RLTBE_LEDGER_LOCATION?: DurableObjectLocationHint;
}

declare function addEventListener(type: "error", listener: (event: ErrorEvent) => void): void;
