// Memory that JavaScript writes before it calls `admit`, and reads afterwards. mailbox.rs is the other side.

import * as wasm from "rltbe:wasm";
import { newPass } from "./steps.js";
import { instance } from "./wasm.js";

/** @import { Memo, Wording } from "./memo.js" */

/** Where the numbers for the blanks of a wording start. */
const FIRST_BLANK = 4;

const encoder = new TextEncoder();
const decoder = new TextDecoder();
let mailbox = { instance: 0, facts: new Uint8Array(), edits: new Uint8Array(), numbers: new Float64Array() };
let lastTime = { secs: Number.NaN, text: "" };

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

/** Such as 2026-10-05T12:30:00Z. @param {number} secs Since 1970. */
function timeText(secs) {
  if (secs !== lastTime.secs) lastTime = { secs, text: new Date(secs * 1000).toISOString().replace(".000", "") };
  return lastTime.text;
}

/**
 * @param {Wording} wording
 * @param {Float64Array} numbers
 */
function fill(wording, numbers) {
  /** @type {string[]} */
  const limits = [];
  let blank = FIRST_BLANK;
  for (const { name, isTime, texts } of wording) {
    let value = isTime ? timeText(numbers[blank++]) : texts[0];
    for (let at = 1; at < texts.length; at++) value += numbers[blank++] + texts[at];
    limits.push(name, value);
  }
  return limits;
}

/** The pass that the Wasm has left. @param {Memo} memo */
export function takePass(memo) {
  const { edits, numbers } = open();
  const editsLength = numbers[0];
  const pass = newPass("", numbers[1] === 1, numbers[2] === 1);
  const wording = memo.wordings[numbers[3]];
  if (wording) pass.limits = fill(wording, numbers);
  if (editsLength > 0) pass.request = decoder.decode(edits.subarray(0, editsLength));
  return pass;
}
