//! Reads figures from a response body as it streams past, in constant memory.

mod framing;

use crate::Decision;
use framing::{Framing, Piece};
use rltbe_engine::Tokens;
use rltbe_rules::llm::{Reply, is_only_usage};
use rltbe_rules::scan::{Places, Scanner, Sighting, Want};
use rltbe_rules::value::{CostSource, Figure};

/// What a response body turned out to hold.
#[derive(Debug, Default)]
pub struct Usage {
    pub bytes: Tokens,
    framing: Framing,
    fields: Option<Box<Fields>>,
    pub llm: Option<Box<Reply>>,
}

/// The paths of `json:` sources, each with the last number that was seen there.
#[derive(Debug)]
struct Fields {
    numbers: Vec<(String, Option<Tokens>)>,
    places: Places,
    scanner: Scanner,
}

impl Usage {
    /// Looks for the figures that `decision` still needs, in a body of this type.
    pub fn new(decision: &Decision, content_type: &str) -> Self {
        Self::for_sources(decision.sources(), content_type)
    }

    pub fn for_sources<'a>(
        sources: impl IntoIterator<Item = &'a CostSource>,
        content_type: &str,
    ) -> Self {
        let mut usage = Self { framing: Framing::of(content_type), ..Self::default() };
        for source in sources {
            match source {
                CostSource::Llm => usage.llm = Some(Box::default()),
                CostSource::Json(figure) => figure.paths().for_each(|path| usage.look_for(path)),
                _ => {}
            }
        }
        usage
    }

    fn look_for(&mut self, path: &str) {
        let Fields { numbers, places, .. } = &mut **self.fields.get_or_insert_with(|| {
            let (numbers, scanner) = Default::default();
            Fields { numbers, places: Places::new(false), scanner }.into()
        });
        if numbers.iter().all(|(known, _)| known != path) {
            places.want(path, Want::Number(numbers.len()));
            numbers.push((path.to_owned(), None));
        }
    }

    pub fn of_length(bytes: Tokens) -> Self {
        Self { bytes, ..Self::default() }
    }

    /// Whether the content matters, and not only its length.
    pub fn reads_content(&self) -> bool {
        self.fields.is_some() || self.llm.is_some()
    }

    pub fn figure(&self, figure: &Figure) -> Option<Tokens> {
        let numbers = &self.fields.as_ref()?.numbers;
        figure.value(|path| numbers.iter().find(|(known, _)| known == path)?.1)
    }

    /// Takes the next piece of the decoded body.
    pub fn read(&mut self, chunk: &[u8]) {
        let Self { framing, fields, llm, .. } = self;
        framing.read(chunk, &mut |piece| match piece {
            Piece::Json(json) => {
                llm.iter_mut().for_each(|reply| reply.read(json));
                fields.iter_mut().for_each(|fields| fields.read(json));
            }
            // If the event was not JSON, the next one must not suffer for it.
            Piece::End => {
                llm.iter_mut().for_each(|reply| reply.scanner.restart());
                fields.iter_mut().for_each(|fields| fields.scanner.restart());
            }
        });
    }
}

impl Fields {
    fn read(&mut self, json: &[u8]) {
        self.scanner.read(&self.places, json, &mut |sighting| {
            if let Sighting::Number(tag, value) = sighting {
                self.numbers.get_mut(tag).into_iter().for_each(|(_, last)| *last = Some(value));
            }
        });
    }
}

pub(crate) fn is_stream(content_type: &str) -> bool {
    !matches!(Framing::of(content_type), Framing::None)
}

/// Whole server-sent events, without the one that holds nothing but a chat stream's count.
pub fn without_usage_event(events: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(events.len());
    let mut is_dropping = false;
    for line in events.split_inclusive(|byte| *byte == b'\n') {
        is_dropping |= line.strip_prefix(b"data:").is_some_and(is_only_usage);
        if !is_dropping {
            kept.extend_from_slice(line);
        }
        is_dropping &= !line.trim_ascii().is_empty();
    }
    kept
}
