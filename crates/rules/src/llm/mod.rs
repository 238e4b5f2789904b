//! The providers of language models, as data: where each keeps its counts, its text and its maxima.

mod call;
mod chat;

pub use call::Call;
pub(crate) use call::call_of;
pub use chat::{Splice, is_only_usage};
pub(crate) use chat::{ask_for_usage, is_signed};

use crate::scan::{Places, ROOT, Scanner, Sighting, Want};
use rltbe_engine::Tokens;
use std::sync::LazyLock;

/// `cost: llm` reads this much of a request's body, and guesses the rest from its length.
pub const PROMPT_BYTES: usize = 4 * 1024 * 1024;
const BYTES_A_TOKEN: f64 = 4.0;
/// What the syntax and the settings of an ordinary request take.
const SLACK: usize = 1024;
/// The tags of texts: those that are made of tokens, and others.
const TEXT: usize = 0;
const OTHER: usize = 1;
const USUAL_OUTPUT: Tokens = 1000.0;

/// The objects that hold a response's counts.
const USAGE: [&str; 7] = [
    "usage",
    "response.usage",    // OpenAI Responses, streamed
    "message.usage",     // Anthropic, streamed
    "interaction.usage", // Gemini Interactions, streamed
    "result.usage",      // Workers AI
    "x_groq.usage",      // Groq, streamed
    "usageMetadata",     // Gemini
];

/// The ways to add those counts up. The first of which any is present is used. Each count is a
/// running total, and the last of a sum is the one that covers the output.
const SUMS: [&[&str]; 6] = [
    // OpenAI and its imitators, and Workers AI. Cached and reasoning tokens are within these.
    &["total_tokens"],
    &["prompt_tokens", "completion_tokens"],
    ANTHROPIC,
    // Bedrock Converse, likewise.
    &["inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "outputTokens"],
    // Gemini, whose prompt includes what is cached.
    &["promptTokenCount", "toolUsePromptTokenCount", "thoughtsTokenCount", "candidatesTokenCount"],
    // Gemini Interactions.
    &["total_input_tokens", "total_tool_use_tokens", "total_thought_tokens", "total_output_tokens"],
];

/// Anthropic counts cached tokens apart.
const ANTHROPIC: &[&str] =
    &["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"];
/// Anthropic lists each step of a call here, and its totals leave some steps out.
const STEPS: &str = "usage.iterations message.usage.iterations";

/// Where a response has its text, for when it has no count. Lists on the way are passed through.
const OUTPUT: [&str; 6] = [
    // OpenAI chat and completions.
    "choices.text choices.message.content choices.message.tool_calls.function.arguments",
    "choices.delta.content choices.delta.reasoning choices.delta.reasoning_content choices.delta.tool_calls.function.arguments",
    // OpenAI Responses and Workers AI.
    "delta output.content.text output.arguments response result.response",
    // Anthropic.
    "content.text content.thinking delta.text delta.thinking delta.partial_json",
    // Bedrock Converse, whose stream has `delta.text` too.
    "output.message.content.text delta.reasoningContent.text delta.toolUse.input",
    // Gemini.
    "candidates.content.parts.text",
];

/// Where a stream says that it has failed, after its status said otherwise.
const ERRORS: &str = "error.message response.error.message";

/// Where a request says how long an answer may be, and how many it wants.
const MOST_OUTPUT: &str = "max_tokens max_completion_tokens max_output_tokens inferenceConfig.maxTokens \
    generationConfig.maxOutputTokens generationConfig.max_output_tokens generation_config.max_output_tokens";
const ANSWERS: &str = "n best_of generationConfig.candidateCount generation_config.candidate_count";
/// A request whose answer is fetched later, by a GET that costs nothing.
const DEFERRED: &str = "background";
/// Every text in a request is part of its prompt, but for those under these names: mostly inline media.
const NOT_PROMPT: &str = "model role type data bytes url image_url file_data image audio \
    signature thoughtSignature encrypted_content";

fn tokens_in(bytes: f64) -> Tokens {
    (bytes / BYTES_A_TOKEN).ceil()
}

/// What a request is expected to cost.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prompt {
    pub guess: Tokens,
    /// What it costs, besides the text of its answer, if the provider gives no count. `None` if that
    /// is whatever was reserved.
    pub own: Option<Tokens>,
    pub call: Call,
}

static REQUEST: LazyLock<Places> = LazyLock::new(|| {
    let mut places = Places::new(true);
    for (tag, paths) in [MOST_OUTPUT, ANSWERS, DEFERRED].iter().enumerate() {
        paths.split_whitespace().for_each(|path| _ = places.want(path, Want::Number(tag)));
    }
    let (text, other) =
        (places.want("messages", Want::Text(TEXT)), places.want("model", Want::Text(OTHER)));
    for from in [ROOT, text, other] {
        NOT_PROMPT.split_whitespace().for_each(|name| _ = places.link(from, Some(name), other));
        places.link(from, None, text);
    }
    places
});

impl Prompt {
    /// For a request of which nothing is known but what it reserves.
    pub fn of(guess: Tokens) -> Self {
        Self { guess, ..Self::default() }
    }

    /// `start` is the start of a JSON body of `length` bytes, or all of it.
    pub(crate) fn read(start: &[u8], length: usize) -> Self {
        if start.is_empty() {
            return Self { call: Call::Stored, ..Self::default() };
        }
        let (mut text, mut media, mut last, mut maxima) = (0, 0, TEXT, [0.0; 3]);
        Scanner::default().read(&REQUEST, start, &mut |sighting| match sighting {
            Sighting::Text(tag, bytes) => {
                *if tag == TEXT { &mut text } else { &mut media } += bytes;
                last = if bytes > SLACK { tag } else { TEXT };
            }
            Sighting::Number(tag, value) => keep_largest(&mut maxima, tag, value),
            Sighting::End => {}
        });
        // A prompt can also be in names or in numbers, so a large body counts for half at least.
        let least = start.len().saturating_sub(media + SLACK) / 2;
        let unread = if last == TEXT { length.saturating_sub(start.len()) } else { 0 };
        let own = tokens_in(text.max(least) as f64 + unread as f64);
        let [output, answers, is_deferred] = maxima;
        let output = if output > 0.0 { output } else { USUAL_OUTPUT } * answers.max(1.0);
        let guess = own + output.ceil();
        match is_deferred > 0.0 {
            true => Self { guess, own: None, call: Call::Deferred },
            false => Self { guess, own: Some(own), call: Call::Ordinary },
        }
    }

    /// For a body that cannot be read as JSON, and holds at least this many bytes of text.
    pub(crate) fn unreadable(text: usize) -> Self {
        Self::of(USUAL_OUTPUT + tokens_in(text as f64))
    }
}

fn keep_largest(values: &mut [f64], at: usize, value: f64) {
    values.get_mut(at).into_iter().for_each(|known| *known = known.max(value));
}

const LONGEST_SUM: usize = 4;
/// The tag of every count under [`STEPS`].
const STEP: usize = SUMS.len() * LONGEST_SUM;

static RESPONSE: LazyLock<Places> = LazyLock::new(|| {
    let mut places = Places::new(true);
    for (row, sum) in SUMS.iter().enumerate() {
        for (term, name) in sum.iter().rev().enumerate() {
            let want = Want::Number(row * LONGEST_SUM + term);
            USAGE.iter().for_each(|usage| _ = places.want(&format!("{usage}.{name}"), want));
        }
    }
    for steps in STEPS.split_whitespace() {
        for name in ANTHROPIC {
            places.want(&format!("{steps}.{name}"), Want::Number(STEP));
        }
    }
    let texts = OUTPUT.iter().flat_map(|paths| paths.split_whitespace());
    texts.for_each(|path| _ = places.want(path, Want::Text(TEXT)));
    ERRORS.split_whitespace().for_each(|path| _ = places.want(path, Want::Text(OTHER)));
    places
});

/// Reads what a provider's response says that it used.
#[derive(Debug, Default)]
pub struct Reply {
    pub scanner: Scanner,
    counts: [Tokens; SUMS.len() * LONGEST_SUM],
    /// What the steps add up to: in the document that is being read, and at most in any.
    steps: Tokens,
    most_steps: Tokens,
    /// The bytes of text since the last document that counted the output.
    uncounted: usize,
    counts_output: bool,
    has_error: bool,
}

impl Reply {
    pub fn read(&mut self, json: &[u8]) {
        let Self { scanner, counts, steps, most_steps, uncounted, counts_output, has_error } = self;
        scanner.read(&RESPONSE, json, &mut |sighting| match sighting {
            Sighting::Text(TEXT, bytes) => *uncounted = uncounted.saturating_add(bytes),
            Sighting::Text(..) => *has_error = true,
            Sighting::Number(STEP, value) => {
                *steps += value.max(0.0);
                *most_steps = most_steps.max(*steps);
            }
            Sighting::Number(tag, value) => {
                keep_largest(counts, tag, value);
                *counts_output |= tag % LONGEST_SUM == 0 && value > 0.0;
            }
            Sighting::End => {
                *steps = 0.0;
                if std::mem::take(counts_output) {
                    *uncounted = 0;
                }
            }
        });
    }

    /// `None` if there is no count. Some providers write zeros when they have none.
    pub fn counted(&self) -> Option<Tokens> {
        let mut sums = self.counts.chunks(LONGEST_SUM).map(|terms| terms.iter().sum::<Tokens>());
        let total = sums.find(|sum| *sum > 0.0).unwrap_or(0.0).max(self.most_steps);
        (total > 0.0).then_some(total)
    }

    /// Whether it holds an error, and no text.
    pub fn is_only_error(&self) -> bool {
        self.has_error && self.uncounted == 0
    }

    /// The text that no count covers, as in a stream that was cut short.
    pub fn uncounted(&self) -> Tokens {
        tokens_in(self.uncounted as f64)
    }
}
