// One of the ledger's objects, on node:sqlite. crates/cli/src/ledger.rs is the other side.

import { command } from "../command.js";

/** @import { DatabaseSync, StatementSync } from "node:sqlite" */

/** Nothing in Node before 22.13. A bundler that saw the import would fail on it. */
export const loadSqlite = () => process.getBuiltinModule?.("node:sqlite");

/** @param {DatabaseSync} database */
export function openObject(database) {
  /** @type {Map<string, StatementSync>} */
  const prepared = new Map();
  /** @type {(text: string, values: any[]) => unknown[][]} */
  const run = (text, values) => {
    const statement = prepared.get(text) ?? database.prepare(text);
    prepared.set(text, statement);
    return statement.all(...values).map(Object.values);
  };
  const { LedgerObject } = command();
  return new LedgerObject({ run }, Date.now());
}
