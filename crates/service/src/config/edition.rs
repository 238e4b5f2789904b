//! One version of the rules, and which of those that a host offers are the deployed ones.

use super::needs::misfit;
use crate::{Host, Neighbours};
use rltbe_ledger::hex;
use rltbe_limiter::rules::{Rules, Secret};
use serde_json::Value;
use std::rc::Rc;

const BUILT_IN: &str = "built-in rules";

/// Good rules, and where they came from.
#[derive(Clone)]
pub struct Edition {
    pub source: &'static str,
    pub text: Rc<str>,
    pub rules: Rc<Rules>,
    /// Of the text. Every beat needs it.
    pub hash: u64,
}

/// The rules to use when no setting or store has others. Reading them needs no host, so it can be
/// done before the first request.
#[derive(Clone)]
pub struct BuiltIn(Result<Edition, String>);

impl Edition {
    pub fn new(source: &'static str, text: &str) -> Result<Self, String> {
        let rules = Rules::from_json(text).map_err(|error| format!("{source}: {error}"))?;
        Ok(Self::of(source, text.trim_start_matches('\u{feff}'), rules.into()))
    }

    fn of(source: &'static str, text: &str, rules: Rc<Rules>) -> Self {
        Self { source, text: text.into(), rules, hash: Secret::new(&[]).hash(0, text.as_bytes()) }
    }

    pub fn is_built_in(&self) -> bool {
        self.source == BUILT_IN
    }

    pub fn fingerprint(&self) -> String {
        hex(self.hash)
    }

    /// As [`Self::fingerprint`], but the same however the JSON is laid out.
    pub fn identity(&self) -> String {
        let mut value: Value = serde_json::from_str(&self.text).unwrap_or_default();
        value.sort_all_objects();
        hex(Secret::new(&[]).hash(0, value.to_string().as_bytes()))
    }

    /// Fails if the host could not apply these rules whole.
    pub fn on(self, host: &dyn Host) -> Result<Self, String> {
        match misfit(&self.rules, host) {
            Some(error) => Err(format!("{}: {error}", self.source)),
            None => Ok(self),
        }
    }
}

impl BuiltIn {
    pub fn read(json: &str) -> Self {
        Self(Edition::new(BUILT_IN, json))
    }

    /// For a caller that has made `rules` from `json` itself.
    pub fn already_read(json: &str, rules: Rc<Rules>) -> Self {
        Self(Ok(Edition::of(BUILT_IN, json, rules)))
    }

    /// Rules that could not be read at all.
    pub fn refused(why: String) -> Self {
        Self(Err(why))
    }

    /// The rules, or what is wrong with them.
    pub fn rules(&self) -> Result<&Rules, &str> {
        self.0.as_ref().map(|edition| &*edition.rules).map_err(String::as_str)
    }

    /// The deployed rules: these, unless `RLTBE_RULES` is meant for this limiter.
    pub(crate) fn for_host(
        &self,
        host: &dyn Host,
        neighbours: Neighbours,
    ) -> Result<Edition, String> {
        let own = || self.0.clone()?.on(host);
        let Some(text) = variable(host) else { return own() };
        let variable = Edition::new("RLTBE_RULES", &text)?;
        let Neighbours { names, is_open_ended } = neighbours;
        let wanted = variable.rules.name.as_deref();
        let is_own = self.rules().is_ok_and(|rules| rules.name.as_deref() == wanted);
        let others = names.iter().filter(|name| name.as_deref() == wanted).count();
        match (is_own, others) {
            (true, 0) => variable.on(host),
            (false, 0) if is_open_ended => own(),
            (false, 0) if names.is_empty() => variable.on(host),
            (false, 1) => own(),
            _ => Err("RLTBE_RULES: this program has several limiters, so `name` must be that of exactly one".to_owned()),
        }
    }
}

pub fn variable(host: &dyn Host) -> Option<String> {
    host.setting("RLTBE_RULES").filter(|text| !text.trim().is_empty())
}
