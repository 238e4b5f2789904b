import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

export const recorded = (name) => JSON.parse(readFileSync(`${import.meta.dirname}/${name}.json`));

/** An object may gain fields, and a set of `series` may gain members. Nothing else may change. */
export function assertKeeps(now, released, place) {
  if (place.endsWith("/series")) {
    for (const series of released) assert.ok(now.includes(series), `${place} has lost ${series}`);
  } else if (released && typeof released === "object") {
    if (Array.isArray(released)) assert.equal(now?.length, released.length, `the length of ${place}`);
    for (const [field, value] of Object.entries(released)) {
      assertKeeps(now?.[field], value, `${place}/${value?.request ?? value?.line ?? field}`);
    }
  } else {
    assert.equal(now, released, `${place}: ${now} was ${released}`);
  }
}
