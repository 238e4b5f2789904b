//! Changes to the headers of a request or a response.

use rltbe_limiter::rules::{cut, value::number};

/// The value of [`Edit::StopIfShared`] if the request has `Authorization`.
pub(crate) const AUTHORIZED: &str = "authorized";

/// A list of edits, each with a header's name and a value, to be made in order.
///
/// It is kept as one string, three lines to an edit, because one string is the cheapest thing to
/// hand from Wasm to JavaScript.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edits(String);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit {
    Set,
    Append,
    /// Appends to a list of quoted names. A value of another form, which could not be parsed together
    /// with this one, is replaced.
    AddItem,
    Delete,
    /// Deletes the header if the response came from a cache, and so has an `Age` above zero.
    DeleteIfAged,
    /// Leaves out all later edits if the header already holds a number below the value.
    StopIfBelow,
    /// Leaves out all later edits if the header, `Cache-Control`, lets a shared cache serve the response.
    StopIfShared,
}

/// The headers of a request or a response.
pub trait Editable {
    fn get(&self, name: &str) -> Option<String>;
    /// `None` deletes it.
    fn set(&mut self, name: &str, value: Option<&str>);
    fn append(&mut self, name: &str, value: &str);
}

impl Edit {
    const ALL: [Self; 7] = [
        Self::Set,
        Self::Append,
        Self::AddItem,
        Self::Delete,
        Self::DeleteIfAged,
        Self::StopIfBelow,
        Self::StopIfShared,
    ];

    fn word(self) -> &'static str {
        match self {
            Self::Set => "set",
            Self::Append => "append",
            Self::AddItem => "add-item",
            Self::Delete => "delete",
            Self::DeleteIfAged => "delete-if-aged",
            Self::StopIfBelow => "stop-if-below",
            Self::StopIfShared => "stop-if-shared",
        }
    }
}

impl Edits {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self(String::with_capacity(bytes))
    }

    /// Sets headers that are written as in `OTEL_EXPORTER_OTLP_HEADERS`: `name=value,name=value`.
    pub(crate) fn from_pairs(pairs: &str) -> Self {
        let mut headers = Self::default();
        for (name, value) in pairs.split(',').filter_map(|pair| pair.split_once('=')) {
            let value = percent_encoding::percent_decode_str(value).decode_utf8_lossy();
            headers.push(Edit::Set, name.trim(), value.trim());
        }
        headers
    }

    /// No header can hold a line break, so a name or a value ends at its first.
    pub(crate) fn push(&mut self, edit: Edit, name: &str, value: &str) {
        self.push_own(edit, cut(name, b'\n').0, cut(value, b'\n').0);
    }

    /// For text of the limiter's own making, which has no line break.
    pub(crate) fn push_own(&mut self, edit: Edit, name: &str, value: &str) {
        for text in [edit.word(), name, value] {
            self.0.push_str(text);
            self.0.push('\n');
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Edit, &str, &str)> {
        let mut rest = self.as_lines();
        std::iter::from_fn(move || {
            let (word, after) = cut(rest, b'\n');
            let (name, after) = cut(after?, b'\n');
            let (value, after) = cut(after?, b'\n');
            rest = after?;
            Some((Edit::ALL.into_iter().find(|edit| edit.word() == word)?, name, value))
        })
    }

    /// Makes the edits, for a host whose headers Rust can reach.
    pub fn apply(&self, headers: &mut impl Editable) {
        let figure = |text: Option<String>| number(&text?);
        let mut age = None;
        for (edit, name, value) in self.iter() {
            match edit {
                Edit::Set => headers.set(name, Some(value)),
                Edit::AddItem if !headers.get(name).is_some_and(|list| list.starts_with('"')) => {
                    headers.set(name, Some(value))
                }
                Edit::Append | Edit::AddItem => headers.append(name, value),
                Edit::StopIfShared => {
                    if headers
                        .get(name)
                        .is_some_and(|control| is_shared(&control, value == AUTHORIZED))
                    {
                        return;
                    }
                }
                Edit::DeleteIfAged
                    if *age.get_or_insert_with(|| figure(headers.get("age"))) <= Some(0.0) => {}
                Edit::Delete | Edit::DeleteIfAged => headers.set(name, None),
                Edit::StopIfBelow => {
                    if figure(headers.get(name)).is_some_and(|own| Some(own) < number(value)) {
                        return;
                    }
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_lines(&self) -> &str {
        &self.0
    }
}

/// Whether this `Cache-Control` lets a shared cache give a response to another client without asking.
fn is_shared(control: &str, is_authorized: bool) -> bool {
    let control = control.to_ascii_lowercase();
    let directives = || control.split(',').map(str::trim);
    let has = |wanted: &str| directives().any(|directive| directive == wanted);
    let secs = |start: &str| directives().find_map(|it| number(it.strip_prefix(start)?));
    let is_fresh = secs("s-maxage=").or(secs("max-age=")).map_or(has("public"), |secs| secs > 0.0);
    // As RFC 9111 has it, in section 3.5.
    let is_for_anyone =
        !is_authorized || has("public") || has("must-revalidate") || secs("s-maxage=").is_some();
    is_fresh && is_for_anyone && !["private", "no-store", "no-cache"].into_iter().any(has)
}
