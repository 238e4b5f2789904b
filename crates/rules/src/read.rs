//! From text to [`Rules`].

use crate::error::did_you_mean;
use crate::file::File;
use crate::{Error, Place, Rules, Step, locate, validate};
use serde_path_to_error::Segment;

/// The largest rules file.
pub const MAX_FILE_BYTES: usize = 1024 * 1024;
const TOO_LARGE: &str = "a rules file may be at most 1 MiB";

impl Rules {
    pub fn from_json(text: &str) -> Result<Self, Error> {
        let text = text.trim_start_matches('\u{feff}');
        parse(text).map_err(|error| Error {
            place: error.place.or_else(|| locate::in_json(text, &error.path)),
            ..error
        })
    }
}

/// Only an error of syntax comes back with a place.
fn parse(text: &str) -> Result<Rules, Error> {
    if text.len() > MAX_FILE_BYTES {
        return Err(Error::new(Vec::new(), TOO_LARGE));
    }
    serde_json::from_str::<serde::de::IgnoredAny>(text)
        .map_err(|error| syntax_error(&error, text))?;
    let file: File = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(
        text,
    ))
    .map_err(|error| {
        let path = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(Step::Item(*index)),
            Segment::Map { key } => Some(Step::Field(key.clone())),
            _ => None,
        });
        Error::new(path.collect(), reword(&without_place(error.inner())))
    })?;
    validate::file(&file)?;
    Ok(Rules::new(file))
}

fn without_place(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(message.as_str(), |(message, _)| message).to_owned()
}

fn syntax_error(error: &serde_json::Error, text: &str) -> Error {
    let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let before = line.char_indices().take_while(|(at, _)| at + 1 < error.column()).count();
    let hint = match line.chars().nth(before) {
        _ if text.trim().is_empty() => "; the file is empty",
        Some('/' | '#') => "; JSON has no comments, but a .yaml file may",
        Some('\'' | '“' | '”' | '‘' | '’') => "; JSON needs straight double quotes",
        Some('\u{a0}') => "; this is a no-break space",
        Some('}' | ']') if !error.is_eof() => "; look for a stray comma or bracket",
        _ => "",
    };
    let place = Place { line: error.line().max(1), column: before + 1 };
    Error {
        place: Some(place),
        ..Error::new(Vec::new(), format!("not valid JSON: {}{hint}", without_place(error)))
    }
}

/// Turns serde's list of what it expected into a suggestion.
fn reword(message: &str) -> String {
    let unknown = message.strip_prefix("unknown ").and_then(|rest| {
        let (kind, rest) = rest.split_once(" `")?;
        let (word, expected) = rest.rsplit_once("`, expected ")?;
        let known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
        let kind = if kind == "variant" { "value" } else { kind };
        Some(format!("unknown {kind} `{word}`; {}", did_you_mean(word, &known)))
    });
    let plain = [
        ("u16", "a status"),
        ("u32", "a whole number"),
        ("recursion limit exceeded", "nested more than 128 deep"),
    ];
    unknown.unwrap_or_else(|| {
        let reworded = plain
            .iter()
            .find_map(|(jargon, words)| Some(format!("{}{words}", message.strip_suffix(jargon)?)));
        reworded.unwrap_or_else(|| message.to_owned())
    })
}

#[cfg(feature = "files")]
pub use files::Document;
#[cfg(feature = "files")]
pub(crate) use files::yaml_options;

#[cfg(feature = "files")]
mod files {
    use super::{MAX_FILE_BYTES, TOO_LARGE, parse};
    use crate::{Error, Place, Rules, locate};
    use std::io::Read;
    use std::path::Path;

    /// A rules file on disk: YAML if its name says so, and otherwise JSON.
    pub struct Document {
        name: String,
        text: String,
        is_yaml: bool,
    }

    /// Strict booleans keep Norway, `NO`, a country.
    pub(crate) fn yaml_options() -> serde_saphyr::Options {
        serde_saphyr::options! { strict_booleans: true, with_snippet: false }
    }

    impl Document {
        pub fn open(path: &Path) -> Result<Self, String> {
            let name = path.display().to_string();
            let mut bytes = Vec::new();
            let read = std::fs::File::open(path)
                .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
            if read.map_err(|error| format!("{name}: {error}"))? > MAX_FILE_BYTES {
                return Err(format!("{name}: {TOO_LARGE}"));
            }
            let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
            Ok(Self::new(
                &name,
                &text.ok_or_else(|| {
                    format!("{name}: the file is not UTF-8 text; save it as UTF-8")
                })?,
            ))
        }

        pub fn new(name: &str, text: &str) -> Self {
            let is_yaml =
                [".yaml", ".yml"].iter().any(|ending| name.to_ascii_lowercase().ends_with(ending));
            Self {
                name: name.to_owned(),
                text: text.trim_start_matches('\u{feff}').to_owned(),
                is_yaml,
            }
        }

        /// The text as the Worker reads it.
        pub fn json(&self) -> Result<String, Error> {
            if !self.is_yaml {
                return Ok(self.text.clone());
            }
            let value = serde_saphyr::from_str_with_options::<serde_json::Value>(
                &self.text,
                yaml_options(),
            );
            value.map(|value| value.to_string()).map_err(|error| Error {
                place: error
                    .location()
                    .map(|at| Place { line: at.line() as usize, column: at.column() as usize }),
                ..Error::new(
                    Vec::new(),
                    format!(
                        "not valid YAML: {}",
                        error.render_with_formatter(&serde_saphyr::UserMessageFormatter)
                    ),
                )
            })
        }

        pub fn rules(&self) -> Result<Rules, Error> {
            parse(&self.json()?).map_err(|error| self.locate(error))
        }

        /// Gives an error about a field its place in this file.
        pub fn locate(&self, error: Error) -> Error {
            let find = if self.is_yaml { locate::in_yaml } else { locate::in_json };
            Error { place: error.place.or_else(|| find(&self.text, &error.path)), ..error }
        }

        pub fn annotate(&self, error: &Error) -> String {
            error.annotate(&self.name, &self.text)
        }
    }
}
