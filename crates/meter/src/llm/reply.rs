//! Reads what a provider's response says that it used.

use super::formats::{ANTHROPIC, ERRORS, OUTPUT, STEPS, SUMS, USAGE};
use super::tokens_in;
use crate::framing::Piece;
use crate::scan::{Places, Scanner, Sighting, Want};
use rltbe_engine::Tokens;
use std::sync::LazyLock;

/// Each sum has this many tags for its counts. The first is for the one that covers the output.
const LONGEST_SUM: usize = 4;
/// The tag of every count under [`STEPS`].
const STEP: usize = SUMS.len() * LONGEST_SUM;
/// The tags of the texts in a response.
const OUTPUT_TEXT: usize = 0;
const ERROR_TEXT: usize = 1;

static RESPONSE: LazyLock<Places> = LazyLock::new(|| {
    let mut places = Places::new(true);
    for (row, sum) in SUMS.iter().enumerate() {
        for (term, name) in sum.iter().rev().enumerate() {
            for usage in USAGE {
                places.want(&format!("{usage}.{name}"), Want::Number(row * LONGEST_SUM + term));
            }
        }
    }
    for steps in STEPS.split_whitespace() {
        for name in ANTHROPIC {
            places.want(&format!("{steps}.{name}"), Want::Number(STEP));
        }
    }
    for path in OUTPUT.iter().flat_map(|paths| paths.split_whitespace()) {
        places.want(path, Want::Text(OUTPUT_TEXT));
    }
    for path in ERRORS.split_whitespace() {
        places.want(path, Want::Text(ERROR_TEXT));
    }
    places
});

#[derive(Debug, Default)]
pub struct Reply {
    scanner: Scanner,
    /// The largest of each count so far, by its tag.
    counts: [Tokens; SUMS.len() * LONGEST_SUM],
    /// What the steps add up to: in the document that is being read, and at most in any.
    steps: Tokens,
    most_steps: Tokens,
    /// The bytes of text since the last document that counted the output.
    uncounted: usize,
    /// The document that is being read counts the output.
    counts_output: bool,
    has_error: bool,
}

impl Reply {
    pub(crate) fn take(&mut self, piece: Piece) {
        let Piece::Json(json) = piece else { return self.scanner.restart() };
        self.scanner.read(&RESPONSE, json, &mut |sighting| match sighting {
            Sighting::Text(OUTPUT_TEXT, bytes) => {
                self.uncounted = self.uncounted.saturating_add(bytes);
            }
            Sighting::Text(..) => self.has_error = true,
            Sighting::Number(STEP, value) => {
                self.steps += value.max(0.0);
                self.most_steps = self.most_steps.max(self.steps);
            }
            Sighting::Number(tag, value) => {
                if let Some(count) = self.counts.get_mut(tag) {
                    *count = count.max(value);
                }
                self.counts_output |= tag % LONGEST_SUM == 0 && value > 0.0;
            }
            Sighting::End => {
                self.steps = 0.0;
                if std::mem::take(&mut self.counts_output) {
                    self.uncounted = 0;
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
