//! A request's headers, in one buffer that the next request can use again.

use std::ops::Range;

#[derive(Clone, Debug, Default)]
pub(super) struct Headers {
    text: String,
    fields: Vec<Field>,
}

#[derive(Clone, Debug)]
struct Field {
    name: Range<usize>,
    value: Range<usize>,
    is_repeated: bool,
}

/// What comes between the values of a header that is sent more than once.
pub(super) fn separator(name: &str) -> &'static str {
    if name == "cookie" { "; " } else { ", " }
}

impl Headers {
    pub fn clear(&mut self) {
        self.text.clear();
        self.fields.clear();
    }

    pub fn push(&mut self, name: &str, value: &str, is_repeated: bool) {
        let name = self.append(name);
        let value = self.append(value);
        self.fields.push(Field { name, value, is_repeated });
    }

    pub fn push_values<'a>(&mut self, name: &str, values: impl Iterator<Item = &'a [u8]>) {
        let separator = separator(name);
        let name = self.append(name);
        let mut is_repeated = false;
        for (at, value) in values.enumerate() {
            if at > 0 {
                self.text.push_str(separator);
                is_repeated = true;
            }
            self.text.push_str(&String::from_utf8_lossy(value));
        }
        let value = name.end..self.text.len();
        self.fields.push(Field { name, value, is_repeated });
    }

    fn append(&mut self, text: &str) -> Range<usize> {
        let start = self.text.len();
        self.text.push_str(text);
        start..self.text.len()
    }

    #[inline]
    fn text(&self, range: &Range<usize>) -> &str {
        self.text.get(range.clone()).unwrap_or_default()
    }

    /// Of two with one name, the later counts.
    #[inline]
    fn find(&self, name: &str) -> Option<&Field> {
        let is_it =
            |field: &&Field| field.name.len() == name.len() && self.text(&field.name) == name;
        self.fields.iter().rfind(is_it)
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        Some(self.text(&self.find(name)?.value))
    }

    pub fn is_repeated(&self, name: &str) -> bool {
        self.find(name).is_some_and(|field| field.is_repeated)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| self.text(&field.name))
    }
}
