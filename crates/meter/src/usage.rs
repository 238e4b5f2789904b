//! What one response turned out to cost.

use crate::Figure;
use crate::framing::{Framing, Piece};
use crate::llm::Reply;
use crate::scan::{Places, Scanner, Sighting, Want};
use rltbe_engine::Tokens;

/// Reads a response's body. Say what to look for, give it the body, and then ask.
#[derive(Debug, Default)]
pub struct Usage {
    /// The body's length as it was sent. Only the caller knows that, since it decodes the body first.
    pub bytes: Tokens,
    framing: Framing,
    fields: Option<Box<Fields>>,
    reply: Option<Box<Reply>>,
}

/// The paths of the figures, each with the last number that was seen there.
#[derive(Debug)]
struct Fields {
    numbers: Vec<(String, Option<Tokens>)>,
    places: Places,
    scanner: Scanner,
}

impl Usage {
    pub fn new(content_type: &str) -> Self {
        Self { framing: Framing::of(content_type), ..Self::default() }
    }

    pub fn of_length(bytes: Tokens) -> Self {
        Self { bytes, ..Self::default() }
    }

    pub fn look_for(&mut self, figure: &Figure) {
        let fields = self.fields.get_or_insert_with(|| Fields::new().into());
        for path in figure.paths() {
            fields.add(path);
        }
    }

    /// Looks for the counts of a language model's provider.
    pub fn look_for_tokens(&mut self) {
        self.reply = Some(Box::default());
    }

    /// Whether the content matters, and not only its length.
    pub fn reads_content(&self) -> bool {
        self.fields.is_some() || self.reply.is_some()
    }

    /// Takes the next piece of the decoded body.
    pub fn read(&mut self, chunk: &[u8]) {
        self.framing.read(chunk, &mut |piece| {
            if let Some(reply) = &mut self.reply {
                reply.take(piece);
            }
            if let Some(fields) = &mut self.fields {
                fields.take(piece);
            }
        });
    }

    pub fn figure(&self, figure: &Figure) -> Option<Tokens> {
        let numbers = &self.fields.as_ref()?.numbers;
        figure.value(|path| numbers.iter().find(|(known, _)| known == path)?.1)
    }

    /// What a language model's provider has said, if that was looked for.
    pub fn reply(&self) -> Option<&Reply> {
        self.reply.as_deref()
    }
}

impl Fields {
    fn new() -> Self {
        Self { numbers: Vec::new(), places: Places::new(false), scanner: Scanner::default() }
    }

    fn add(&mut self, path: &str) {
        if self.numbers.iter().all(|(known, _)| known != path) {
            self.places.want(path, Want::Number(self.numbers.len()));
            self.numbers.push((path.to_owned(), None));
        }
    }

    fn take(&mut self, piece: Piece) {
        let Piece::Json(json) = piece else { return self.scanner.restart() };
        self.scanner.read(&self.places, json, &mut |sighting| {
            if let Sighting::Number(tag, value) = sighting
                && let Some((_, last)) = self.numbers.get_mut(tag)
            {
                *last = Some(value);
            }
        });
    }
}
