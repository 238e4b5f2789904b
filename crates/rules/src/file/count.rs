//! Which responses count.

use crate::value::{HeaderName, List, Named, Pattern, Status, Written, given};

/// The head of the origin's response.
pub struct ResponseHead<'a> {
    pub status: u16,
    pub header: &'a dyn Fn(&str) -> Option<String>,
}

section! {
    /// Every request is charged first, and refunded unless its response counts.
    #[serde(expecting = "{ \"status\": [...] } or { \"not_status\": [...] }")]
    pub struct Count {
        /// Only these count.
        pub status: Option<List<ResponseMatch>>,
        /// These do not count.
        #[serde(default)]
        pub not_status: List<ResponseMatch>,
        /// These refill the bucket, as a successful login does.
        #[serde(default)]
        pub reset: List<ResponseMatch>,
    }

    struct StatusAndHeaders {
        /// Default: any.
        #[serde(default, deserialize_with = "given")]
        status: Option<List<Status>>,
        /// Each of these must be in the response.
        #[serde(default)]
        header: Named<HeaderName, List<Pattern>>,
    }
}

/// A status such as 401 or 5xx, or { status, header }.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "Written<Status, StatusAndHeaders>")
)]
#[serde(try_from = "Written<Status, StatusAndHeaders>")]
pub struct ResponseMatch {
    pub status: Option<List<Status>>,
    pub header: Named<HeaderName, List<Pattern>>,
}

impl TryFrom<Written<Status, StatusAndHeaders>> for ResponseMatch {
    type Error = &'static str;

    fn try_from(written: Written<Status, StatusAndHeaders>) -> Result<Self, Self::Error> {
        match written {
            Written::Short(status) => {
                Ok(Self { status: Some(List(vec![status])), header: Named::default() })
            }
            Written::Long(StatusAndHeaders { status: None, header }) if header.0.is_empty() => {
                Err("give `status`, `header` or both")
            }
            Written::Long(StatusAndHeaders { status, header }) => Ok(Self { status, header }),
        }
    }
}

impl ResponseMatch {
    fn has_status(&self, status: u16) -> bool {
        self.status.as_ref().is_none_or(|listed| listed.iter().any(|it| it.covers(status)))
    }

    fn holds(&self, head: &ResponseHead) -> bool {
        let has_header = |(name, patterns): &(HeaderName, List<Pattern>)| {
            (head.header)(name).is_some_and(|value| patterns.iter().any(|it| it.matches(&value)))
        };
        self.has_status(head.status) && self.header.0.iter().all(has_header)
    }
}

impl Count {
    pub fn counts(&self, head: &ResponseHead) -> bool {
        let is_listed = |list: &List<ResponseMatch>| list.iter().any(|it| it.holds(head));
        self.status.as_ref().is_none_or(is_listed)
            && !is_listed(&self.not_status)
            && !self.resets(head)
    }

    pub fn resets(&self, head: &ResponseHead) -> bool {
        self.reset.iter().any(|it| it.holds(head))
    }

    /// Whether a response with this status counts, if it has none of the headers that are named.
    pub fn counts_status(&self, status: u16) -> bool {
        self.counts(&ResponseHead { status, header: &|_| None })
    }

    pub fn reads_headers(&self) -> bool {
        let listed = self.status.as_deref().unwrap_or_default().iter();
        listed.chain(&*self.not_status).chain(&*self.reset).any(|it| !it.header.0.is_empty())
    }
}
