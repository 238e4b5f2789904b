// Where the lines of the log go: to the console, or to the program's own function.

/** @typedef {((event: any) => unknown) | false | undefined} Log The option `log`. */

/** Those of all the limiters, for events that belong to none of them. @type {Set<Log>} */
const logs = new Set();

/** @param {Log} log */
export function addLog(log) {
  logs.add(log);
}

/**
 * @param {{ log?: Log }} limiter
 * @param {boolean} isError
 * @param {string} line One JSON object.
 */
export function log({ log }, isError, line) {
  if (log === undefined) {
    if (isError) console.error(line);
    else console.log(line);
  } else if (log) {
    // The Wasm is in the middle of its work, so it must not be called back now, or be thrown at.
    const event = { level: isError ? "error" : "info", ...JSON.parse(line) };
    Promise.resolve(event).then(log).catch(console.error);
  }
}

/**
 * Logs an error to every limiter's log.
 * @param {string} event
 * @param {{ message: string } & Record<string, unknown>} fields
 */
export function logError(event, fields) {
  const line = JSON.stringify({ event, time: new Date().toISOString(), ...fields });
  for (const each of logs.size ? logs : [undefined]) log({ log: each }, true, line);
}
