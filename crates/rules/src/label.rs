//! What a rule reads about a client besides its key: a name to show, and the day its month starts.

use crate::file::Rule;
use crate::value::number;
use crate::{Facts, Fault, KeyPart, Request};

const LONGEST_LABEL: usize = 128;
/// A field whose name holds one of these is taken for a credential.
const SECRET_WORDS: [&str; 8] =
    ["key", "token", "secret", "pass", "pwd", "credential", "session", "otp"];

pub(crate) fn shown(text: &str, is_secret: bool) -> String {
    let length = text.chars().count();
    let hidden = if is_secret { length - (length / 2).min(4) } else { 0 };
    text.chars().skip(hidden).take(LONGEST_LABEL).collect()
}

impl KeyPart {
    /// Whether it is a customer's field or a claim, which a client cannot choose.
    pub(crate) fn is_verified(&self) -> bool {
        matches!(self, Self::Customer(_) | Self::Claim(_))
    }

    pub(crate) fn may_hold_credential(&self) -> bool {
        match self {
            Self::Header(_) | Self::Cookie(_) | Self::Query(_) | Self::Param(_) | Self::Path => {
                true
            }
            Self::Customer(name) | Self::Claim(name) | Self::Body(name) => {
                let name = name.to_ascii_lowercase();
                SECRET_WORDS.iter().any(|word| name.contains(word))
            }
            _ => false,
        }
    }

    /// Fails if the caller has yet to find the fact that this part reads.
    pub fn is_ready(&self, facts: &Facts<impl Request>) -> Result<(), Fault> {
        let fault = match self {
            Self::Customer(_) => facts.request.customer().err(),
            Self::Claim(_) => facts.request.claims().err(),
            Self::Body(_) => facts.body().err(),
            _ => None,
        };
        fault.filter(|fault| !matches!(fault, Fault::Rejected(..))).map_or(Ok(()), Err)
    }
}

impl Rule {
    /// The client's name for people to read. Of what may be a credential it is only the last four
    /// characters, and never more than half.
    pub fn label_of(&self, facts: &Facts<impl Request>) -> Option<String> {
        let part = self.label.as_ref()?;
        let text = part.text(self, facts).ok()??;
        let customers = facts.rules().customers.as_ref();
        let credential = customers.and_then(|customers| customers.credential(facts).ok()?);
        let holds_credential = credential.is_some_and(|credential| text.contains(&*credential));
        Some(shown(&text, part.may_hold_credential() || holds_credential))
    }

    /// The day on which this client's month starts. `None` if what it has is no day of a month.
    pub fn first_day(&self, facts: &Facts<impl Request>) -> Result<Option<u8>, Fault> {
        let text = self.resets_on.as_ref().map(|part| part.text(self, facts)).transpose()?;
        let day = text.flatten().map_or(Some(1.0), |text| number(&text));
        Ok(day.filter(|day| (1.0..=31.0).contains(day) && day.fract() == 0.0).map(|day| day as u8))
    }
}
