// Memory that JavaScript writes before it calls `admit`, and reads afterwards. mailbox.rs is the other side.

import * as wasm from "rltbe:wasm";
import { newDecision } from "./decision.js";
import { fillWording } from "./memo.js";
import { newPermit } from "./steps.js";
import { instance } from "./wasm.js";

/** @import { Memo } from "./memo.js" */

/** Where the numbers for the blanks of a wording start. */
const FIRST_BLANK = 8;

const encoder = new TextEncoder();
const decoder = new TextDecoder();
let mailbox = { instance: 0, facts: new Uint8Array(), edits: new Uint8Array(), numbers: new Float64Array() };

/** Its views are void once the Wasm's memory has grown, or the Wasm has started again. */
function open() {
  if (mailbox.instance !== instance || mailbox.facts.length === 0) {
    const [facts, edits, numbers] = wasm.mailbox();
    mailbox = { instance, facts, edits, numbers };
  }
  return mailbox;
}

/** Gives how many bytes they take, or 0 if they do not fit. @param {string} facts */
export function postFacts(facts) {
  const { read, written } = encoder.encodeInto(facts, open().facts);
  return read === facts.length ? written : 0;
}

/** @param {number} number */
const figure = (number) => (number < 0 ? undefined : number);

/**
 * The permit that the Wasm has left.
 * @param {Memo} memo
 * @param {boolean} isMounted
 */
export function takePermit(memo, isMounted) {
  const { edits, numbers } = open();
  const editsLength = numbers[0];
  const permit = newPermit(fillWording(memo, numbers[3], numbers, FIRST_BLANK), numbers[1] === 1, numbers[2] === 1);
  if (editsLength > 0) permit.request = decoder.decode(edits.subarray(0, editsLength));
  if (isMounted) {
    permit.decision = newDecision(
      true,
      figure(numbers[4]),
      figure(numbers[5]),
      figure(numbers[6]),
      numbers[7],
      permit.limits,
    );
    permit.applied = memo.applied;
  }
  return permit;
}
