//! What is wrong with a rules file, and where.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    pub message: String,
    /// The way from the top of the file to the value at fault.
    pub path: Vec<Step>,
    pub place: Option<Place>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Field(String),
    Item(usize),
}

/// Both count from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub line: usize,
    pub column: usize,
}

/// Builds a list of [`Step`]s, as in `steps!["rules", 0, "burst"]`.
#[macro_export]
macro_rules! steps {
    ($($step:expr),*) => { vec![$($crate::Step::from($step)),*] };
}

impl From<&str> for Step {
    fn from(field: &str) -> Self {
        Self::Field(field.to_owned())
    }
}

impl From<usize> for Step {
    fn from(item: usize) -> Self {
        Self::Item(item)
    }
}

impl Error {
    pub fn new(path: Vec<Step>, message: impl Into<String>) -> Self {
        Self { message: message.into(), path, place: None }
    }

    pub(crate) fn of_syntax(error: &serde_json::Error, text: &str) -> Self {
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
        let before = line.char_indices().take_while(|(at, _)| at + 1 < error.column()).count();
        let hint = match line.chars().nth(before) {
            _ if text.trim().is_empty() => "; it is empty",
            Some('/' | '#') => "; JSON has no comments, but a .yaml file may",
            Some('\'' | '“' | '”' | '‘' | '’') => "; JSON needs straight double quotes",
            Some('\u{a0}') => "; this is a no-break space",
            Some('}' | ']') if !error.is_eof() => "; look for a trailing comma or a stray bracket",
            _ => "",
        };
        let message = error.to_string();
        let (cause, _) = message.rsplit_once(" at line ").unwrap_or((&message, ""));
        let place = Some(Place { line: error.line().max(1), column: before + 1 });
        Self { place, ..Self::new(Vec::new(), format!("not valid JSON: {cause}{hint}")) }
    }

    /// The path as in `rules[0].burst`.
    pub fn field(&self) -> String {
        let step = |step: &Step| match step {
            Step::Field(name) => format!(".{name}"),
            Step::Item(at) => format!("[{at}]"),
        };
        self.path.iter().map(step).collect::<String>().trim_start_matches('.').to_owned()
    }

    /// The error as a compiler would show it, with the line of `text` that it is about.
    pub fn annotate(&self, file_name: &str, text: &str) -> String {
        /// How much of a long line is shown on each side of the mistake.
        const CONTEXT: usize = 60;
        let message = Self { place: None, ..self.clone() };
        let Some(Place { line, column }) = self.place else {
            return format!("{file_name}: {message}");
        };
        let skipped = column.saturating_sub(CONTEXT);
        let source =
            text.lines().nth(line.saturating_sub(1)).unwrap_or_default().chars().skip(skipped);
        let source: String =
            source.take(2 * CONTEXT).map(|c| if c.is_control() { ' ' } else { c }).collect();
        let caret = column - skipped;
        format!("{file_name}:{line}:{column}: {message}\n  | {source}\n  | {:>caret$}", "^")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(Place { line, column }) = self.place {
            write!(f, "line {line}, column {column}: ")?;
        }
        let field = if self.path.is_empty() { String::new() } else { self.field() + ": " };
        // The message quotes the file, which must not steer a terminal or start a line in a log.
        for c in field.chars().chain(self.message.chars()) {
            if c.is_control() {
                c.escape_default().fmt(f)?;
            } else {
                write!(f, "{c}")?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// The known word that `word` is a slip of, or else all of them.
pub(crate) fn did_you_mean(word: &str, known: &[&str]) -> String {
    let word: String = word.chars().take(40).collect::<String>().to_ascii_lowercase();
    let closest = known.iter().map(|known| (strsim::osa_distance(&word, known), known)).min();
    match closest {
        Some((distance, known)) if distance <= 1 + known.len() / 4 => {
            format!("did you mean `{known}`?")
        }
        _ => format!("expected one of `{}`", known.join("`, `")),
    }
}
