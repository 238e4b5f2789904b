//! The form in which a client is refused, if it is not a problem document.

use crate::value::{HeaderName, Named, Written};

/// The form of a refusal: openai, anthropic, or templates. Default: a problem document, and a plain page for browsers.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "Written<Preset, Templates>")
)]
#[serde(try_from = "Written<Preset, Templates>")]
pub struct Refusal {
    pub format: Option<Format>,
    /// For a client that prefers HTML.
    pub page: Option<Template>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    Preset(Preset),
    Template(Template),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    pub content_type: String,
    pub body: String,
    pub headers: Named<HeaderName, String>,
}

section! {
    /// The error format that a provider's SDKs read.
    #[derive(Copy)]
    pub enum Preset {
        Openai,
        Anthropic,
    }

    /// The texts may hold ${rule}, ${retry_after}, ${limit}, ${detail} and ${status}.
    struct Templates {
        /// That of `body`. It also says how values are escaped: for JSON, for HTML or XML, or for a form.
        content_type: Option<String>,
        body: Option<String>,
        /// The page for a client that prefers HTML.
        html: Option<String>,
        #[serde(default)]
        headers: Named<HeaderName, String>,
    }
}

impl TryFrom<Written<Preset, Templates>> for Refusal {
    type Error = &'static str;

    fn try_from(written: Written<Preset, Templates>) -> Result<Self, Self::Error> {
        let Templates { content_type, body, html, headers } = match written {
            Written::Short(preset) => {
                return Ok(Self { format: Some(Format::Preset(preset)), page: None });
            }
            Written::Long(templates) => templates,
        };
        let template =
            |content_type, body| Template { content_type, body, headers: headers.clone() };
        let format = match (content_type, body) {
            (Some(content_type), Some(body)) => {
                Some(Format::Template(template(content_type, body)))
            }
            (None, None) if html.is_some() => None,
            _ => return Err("give `content_type` with `body`, or `html`, or all three"),
        };
        Ok(Self { format, page: html.map(|html| template(Template::HTML.to_owned(), html)) })
    }
}

impl Refusal {
    /// What it has for a client that prefers HTML: its `html`, or a `body` that is HTML.
    pub fn html(&self) -> Option<&Template> {
        match (&self.page, &self.format) {
            (None, Some(Format::Template(template))) if template.has_type("html") => Some(template),
            (page, _) => page.as_ref(),
        }
    }
}

/// What a [`Template`] can say. A number is `None` if the refusal has none.
pub struct Blanks<'a> {
    pub rule: &'a str,
    pub detail: &'a str,
    pub status: u16,
    pub retry_after: Option<u64>,
    pub limit: Option<u64>,
}

impl Template {
    pub const HTML: &str = "text/html; charset=utf-8";

    pub fn is_json(&self) -> bool {
        self.has_type("json")
    }

    fn has_type(&self, word: &str) -> bool {
        self.content_type.split(';').next().unwrap_or_default().to_ascii_lowercase().contains(word)
    }

    fn escape(&self, text: &str) -> String {
        if self.is_json() {
            let quoted = serde_json::Value::from(text).to_string();
            quoted.get(1..quoted.len() - 1).unwrap_or_default().to_owned()
        } else if self.has_type("html") || self.has_type("xml") {
            let entity = |c| match c {
                '&' | '<' | '>' | '"' | '\'' => format!("&#{};", u32::from(c)),
                _ => c.to_string(),
            };
            text.chars().map(entity).collect()
        } else if self.has_type("urlencoded") {
            form_urlencoded::byte_serialize(text.as_bytes()).collect()
        } else {
            text.to_owned()
        }
    }

    /// Fails with the name of a blank that does not exist.
    pub fn body(&self, blanks: &Blanks) -> Result<String, String> {
        let nothing = if self.is_json() { "null" } else { "" };
        blanks.fill(&self.body, nothing, &|text| self.escape(text))
    }
}

impl Blanks<'_> {
    /// The value of a header. Fails as [`Template::body`] does.
    pub fn header(&self, value: &str) -> Result<String, String> {
        self.fill(value, "", &|text| text.replace(|c| !matches!(c, ' '..='~'), "?"))
    }

    fn fill(
        &self,
        template: &str,
        nothing: &str,
        escape: &dyn Fn(&str) -> String,
    ) -> Result<String, String> {
        let number = |number: Option<u64>| number.map_or(nothing.to_owned(), |n| n.to_string());
        let mut pieces = template.split("${");
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_once('}').unwrap_or((piece, ""));
            filled += &match name.trim() {
                "rule" => escape(self.rule),
                "detail" => escape(self.detail),
                "status" => self.status.to_string(),
                "retry_after" => number(self.retry_after),
                "limit" => number(self.limit),
                unknown => return Err(unknown.chars().take(40).collect()),
            };
            filled += rest;
        }
        Ok(filled)
    }
}
