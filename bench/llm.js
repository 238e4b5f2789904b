// What `cost: llm` adds in workerd, beside the same Worker with a fixed cost. The two take turns.
// Usage: node bench/llm.js; ROUNDS sets the number of rounds.

import { Agent } from "node:http";
import { setImmediate, setTimeout } from "node:timers/promises";
import { modules } from "../tests/support/fleet.js";
import { open, read, serve } from "../tests/support/http.js";
import { asEvent } from "../tests/support/provider.js";
import { besides, inWorkerd, printTable, quantile, spread } from "./measure.js";

const ROUNDS = Number(process.env.ROUNDS ?? 11);
const CHUNK = 64 * 1024;
const cleanups = [];
const t = { after: (cleanup) => cleanups.push(cleanup) };

const EVENTS = {
  chat: () => ({
    id: "chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG",
    object: "chat.completion.chunk",
    created: 1_800_000_000,
    model: "gpt-4o-2024-08-06",
    system_fingerprint: "fp_fc9f1d7035",
    choices: [{ index: 0, delta: { content: " word" }, logprobs: null, finish_reason: null }],
  }),
  messages: () => ({ type: "content_block_delta", index: 0, delta: { type: "text_delta", text: " word" } }),
  responses: (at) => ({
    type: "response.output_text.delta",
    sequence_number: 10_000 + at,
    item_id: "msg_67ccd2bf17f0819081ff3bb2cf6508e6",
    output_index: 0,
    content_index: 0,
    delta: " word",
    logprobs: [],
  }),
};
const streamOf = (event) => Buffer.from(Array.from({ length: 10_000 }, (_, at) => asEvent(event(at))).join(""));
const streams = Object.fromEntries(Object.entries(EVENTS).map(([format, event]) => [format, streamOf(event)]));
const sentence = 'She said "an ordinary line of a prompt, with a quotation in it", and went on.\n';
const prompt = (bytes, more) =>
  JSON.stringify({
    model: "m",
    messages: [{ role: "user", content: sentence.repeat(bytes / (sentence.length + 3)) }],
    ...more,
  });

/** The path is a format, the number of events, the bytes of a chunk or 0 for one event, and any milliseconds between chunks. */
const origin = await serve(t, async ({ url }, response) => {
  const [, format, events, size, gap] = url.split("/");
  const length = streams[format].length / 10_000;
  const [bytes, chunk] = [streams[format].subarray(0, events * length), Number(size) || length];
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (let at = 0; at < bytes.length; at += chunk) {
    await new Promise((resolve) => response.write(bytes.subarray(at, at + chunk), resolve));
    if (gap) await setTimeout(Number(gap));
    // Without a pause, the chunks would be joined on the way.
    for (const until = performance.now() + 0.1; performance.now() < until; ) await setImmediate();
  }
  response.end();
  origin.requests.length = 0;
});

async function contestant(rule, build = "worker") {
  const rules = { max_body: "4MiB", rules: { name: "tokens", rate: "1000000000/s", ...rule } };
  const bindings = { RLTBE_ORIGIN: origin.url, RLTBE_RULES: JSON.stringify(rules) };
  const { port, cpu } = await inWorkerd(t, { ...modules(build, false), bindings });
  const agent = new Agent({ keepAlive: true });
  t.after(() => agent.destroy());
  const headers = { "cf-connecting-ip": "192.0.2.1", "content-type": "application/json" };
  /** The milliseconds until the first event, and those of CPU for the whole call. */
  return async (path, body) => {
    const [start, before] = [performance.now(), cpu()];
    const response = await open(port, path, { method: "POST", headers, body, agent });
    await new Promise((resolve) => response.once("readable", resolve));
    const first = performance.now() - start;
    if ((await read(response)).status !== 200) throw new Error(`${path} was refused`);
    return { first, cpu: (cpu() - before) / 1000 };
  };
}

const PACED = "/chat/250/0/20/chat/completions";
const cases = [
  ["Time to the first event, with a 2 KiB prompt", "/chat/1/0", prompt(2048), "first", 200],
  ["CPU for a 1 MiB prompt", "/chat/1/0", prompt(2 ** 20), "cpu", 10],
  ["CPU for 10,000 OpenAI chat events, in 64 KiB chunks", `/chat/10000/${CHUNK}`, prompt(2048), "cpu", 10],
  ["The same for Anthropic", `/messages/10000/${CHUNK}`, prompt(2048), "cpu", 10],
  ["The same for OpenAI Responses", `/responses/10000/${CHUNK}`, prompt(2048), "cpu", 10],
  ["CPU for 10,000 OpenAI chat events, one to a chunk", "/chat/10000/0", prompt(2048), "cpu", 1],
  [
    "CPU for 250 such events, at 50 a second",
    PACED,
    prompt(2048, { stream: true, stream_options: { include_usage: true } }),
    "cpu",
    1,
  ],
  ["The same, if the request does not ask for its count", PACED, prompt(2048, { stream: true }), "cpu", 1],
];
try {
  const rules = [{ cost: 1000 }, { cost: "llm" }, { cost: "llm", key: "body:model" }];
  const contestants = [];
  for (const rule of rules) contestants.push(await contestant(rule));
  const others = besides((checkout) => `${checkout}/build/worker`);
  for (const build of Object.values(others)) contestants.push(await contestant({ cost: "llm" }, build));
  const rows = [];
  for (const [label, path, body, figure, turns] of cases) {
    const rounds = [];
    // The first two rounds warm up.
    while (rounds.length < ROUNDS + 2) {
      const taken = contestants.map(() => []);
      const take = async (call, at) => taken[at].push((await call(path, body))[figure]);
      for (let turn = 0; turn < turns; turn++) {
        // These mostly wait, so they need not take turns.
        if (path === PACED) await Promise.all(contestants.map(take));
        else for (const [at, call] of contestants.entries()) await take(call, at);
      }
      rounds.push(taken.map((figures) => quantile(figures, 0.5)));
    }
    const column = (pick) => spread(rounds.slice(2).map(pick));
    rows.push([
      label,
      column(([fixed]) => fixed),
      column(([fixed, llm]) => llm - fixed),
      column(([fixed, , keyed]) => keyed - fixed),
      ...Object.keys(others).map((_, at) => column(([fixed, llm, , ...rest]) => (llm - fixed) / (rest[at] - fixed))),
    ]);
  }
  console.log(`Medians of ${ROUNDS} rounds, with the quartiles in brackets.`);
  const ratios = Object.keys(others).map((checkout) => `What it adds ÷ ${checkout}`);
  printTable(["Milliseconds", "With a fixed cost", "`cost: llm` adds", "With `body:model` too", ...ratios], rows);
} finally {
  for (const cleanup of cleanups.reverse()) await cleanup();
}
