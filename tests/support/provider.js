// An origin that speaks the formats of OpenAI and Anthropic, as far as their SDKs read them.

const WORDS = ["Hello", ", ", "wörld"];
const text = WORDS.join("");

const chatUsage = {
  prompt_tokens: 500,
  completion_tokens: 30,
  total_tokens: 530,
  prompt_tokens_details: { cached_tokens: 400 },
};
const chunk = (choices, usage = null) => ({ id: "c", object: "chat.completion.chunk", model: "m", choices, usage });
const part = { type: "output_text", text, annotations: [] };
const item = { type: "message", id: "i", role: "assistant", content: [part] };
const response = {
  id: "r",
  object: "response",
  output: [item],
  usage: { input_tokens: 300, input_tokens_details: { cached_tokens: 200 }, output_tokens: 70, total_tokens: 370 },
};
const input = { input_tokens: 40, cache_read_input_tokens: 300, cache_creation_input_tokens: 60 };
const message = {
  id: "m",
  type: "message",
  role: "assistant",
  content: [{ type: "text", text }],
  usage: { ...input, output_tokens: 90 },
};

const compacted = {
  input_tokens: 900,
  output_tokens: 100,
  iterations: [
    { type: "compaction", input_tokens: 18_000, output_tokens: 2000 },
    { type: "message", input_tokens: 900, output_tokens: 100 },
  ],
};

/** For each path, its document and the events of its stream. */
const FORMATS = {
  "/v1/chat/completions": ({ stream_options, model }) => [
    { id: "c", choices: [{ index: 0, message: { role: "assistant", content: text } }], usage: chatUsage },
    [
      ...WORDS.map((content) => chunk([{ index: 0, delta: { role: "assistant", content } }])),
      chunk([{ index: 0, delta: {}, finish_reason: "stop" }]),
      ...(stream_options?.include_usage ? [chunk([], model === "reasons" ? { total_tokens: 9000 } : chatUsage)] : []),
    ],
  ],
  "/v1/responses": () => [
    response,
    [
      { type: "response.created", response: { ...response, output: [], usage: null } },
      { type: "response.output_item.added", output_index: 0, item: { ...item, content: [] } },
      {
        type: "response.content_part.added",
        item_id: "i",
        output_index: 0,
        content_index: 0,
        part: { ...part, text: "" },
      },
      ...WORDS.map((delta) => ({
        type: "response.output_text.delta",
        item_id: "i",
        output_index: 0,
        content_index: 0,
        delta,
      })),
      { type: "response.completed", response },
    ],
  ],
  "/v1/responses/r": () => [response],
  "/v1/embeddings": () => [
    { data: [{ index: 0, embedding: "AAAAAA==" }], usage: { prompt_tokens: 8, total_tokens: 8 } },
  ],
  "/v1/messages": ({ model }) => [
    model === "compacts" ? { ...message, usage: compacted } : message,
    [
      { type: "message_start", message: { ...message, content: [], usage: { ...input, output_tokens: 1 } } },
      { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
      ...WORDS.map((text) => ({ type: "content_block_delta", index: 0, delta: { type: "text_delta", text } })),
      { type: "content_block_stop", index: 0 },
      {
        type: "message_delta",
        delta: { stop_reason: "end_turn" },
        usage: model === "compacts" ? compacted : { output_tokens: 90 },
      },
      { type: "message_stop" },
    ],
  ],
};

export const asEvent = (event) => `${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`;

/**
 * A model named `fails-STATUS` fails, and one named `stalls` sends pings in place of its last three events.
 * `reasons` spends tokens that it does not show, `compacts` lists some apart, and `picky` rejects `stream_options`.
 * `lingers` waits before its last event.
 */
export function provider(request, reply, body) {
  const asked = JSON.parse(`${body}` || "{}");
  const status = asked.model === "picky" && asked.stream_options ? 422 : asked.model?.match(/^fails-(\d+)/)?.[1];
  const [document, events] = FORMATS[request.url](asked);
  if (status || !asked.stream) {
    reply.writeHead(Number(status ?? 200), { "content-type": "application/json", "x-should-retry": "false" });
    return reply.end(JSON.stringify(status ? { error: { message: "The model is out of order." } } : document));
  }
  reply.writeHead(200, { "content-type": "text/event-stream" });
  const stalls = asked.model === "stalls";
  if (asked.model === "lingers") {
    reply.write(events.slice(0, -1).map(asEvent).join(""));
    return void setTimeout(() => reply.end(asEvent(events.at(-1))), 300);
  }
  for (const event of stalls ? events.slice(0, -3) : events) reply.write(asEvent(event));
  if (!stalls) return reply.end(events[0].type ? "" : "data: [DONE]\n\n");
  const pings = setInterval(() => reply.write(asEvent({ type: "ping" })), 50);
  reply.on("close", () => clearInterval(pings));
}
