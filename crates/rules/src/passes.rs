//! The passes that a file's rules take, and the cookies that carry them. The limiter signs and checks them.

use crate::file::{File, Mode, Pass, PassKind, Rule};
use crate::limit::is_shadow;
use crate::value::{List, Name};
use crate::{Facts, LedgerUse, RateSize, Rules, Size};
use rltbe_engine::Span;
use std::borrow::Cow;
use std::rc::Rc;

const COOKIE_PREFIX: &str = "rltbe-pass-";

#[derive(Debug)]
pub struct Passes {
    /// In the order of their rules.
    list: Vec<PassTerms>,
    /// For each of those, a rule that limits how many an address earns.
    pub per_address: Rc<Rules>,
}

/// The pass of one rule.
#[derive(Debug)]
pub struct PassTerms {
    /// Its rule's place in the file.
    pub rule: usize,
    /// Its own place, here and among the rules [per address](Passes::per_address).
    pub place: usize,
    pub kind: PassKind,
    /// Rules with the same scope take the same passes.
    pub scope: u64,
    pub cookie: String,
    pub lifetime: Span,
    /// Each holder's limit, unless that is the rule's.
    pub size: Option<Size>,
}

impl Passes {
    /// `None` if no rule takes a pass.
    pub(crate) fn of(file: &File) -> Option<Self> {
        let mut list = Vec::new();
        let mut per_address = Vec::new();
        for (at, rule) in file.list.iter().enumerate() {
            let Some(pass) = &rule.pass else { continue };
            let scope = scope(pass, rule, file);
            list.push(PassTerms {
                rule: at,
                place: list.len(),
                kind: pass.by,
                scope,
                cookie: format!("{COOKIE_PREFIX}{:08x}", scope as u32),
                lifetime: pass.lifetime.0,
                size: rule.size_for_holder(),
            });
            // No rule of a file can have this name, so the two share no bucket.
            per_address.push(Rule::new(Name(format!("passes {scope}")), pass.per_address));
        }
        if list.is_empty() {
            return None;
        }
        let file = File { list: List(per_address), ..File::default() };
        Some(Self { list, per_address: Rules::new(file, 0).into() })
    }

    /// A pass is given without waiting, so the ledger is only told of it afterwards.
    pub(crate) fn use_ledger(&self, offer: LedgerUse) {
        let mode = if offer == LedgerUse::None { Mode::Estimated } else { Mode::Synced };
        for rule in self.per_address.list.iter() {
            rule.default_mode.set(mode);
        }
    }

    pub fn list(&self) -> &[PassTerms] {
        &self.list
    }

    /// Those of the rule in this place of the file.
    pub fn of_rule(&self, at: usize) -> Option<&PassTerms> {
        self.list.get(self.list.binary_search_by_key(&at, |terms| terms.rule).ok()?)
    }

    /// Divides a `Cookie` header into the cookies of these passes and the others. Those of another
    /// limiter are among the others.
    pub fn divide<'a>(&self, header: &'a str) -> (Vec<&'a str>, Vec<&'a str>) {
        let is_own = |cookie: &&str| {
            let name = cookie.split('=').next().unwrap_or_default().trim_end();
            name.starts_with(COOKIE_PREFIX) && self.list.iter().any(|terms| terms.cookie == name)
        };
        header.split(';').map(str::trim).filter(|cookie| !cookie.is_empty()).partition(is_own)
    }
}

fn scope(pass: &Pass, rule: &Rule, file: &File) -> u64 {
    // These words are signed into passes that browsers keep for months, so they must not change.
    let key: Vec<String> = rule.key.iter().map(|part| part.written()).collect();
    let key = key.join(" ");
    // Rules that share a bucket are one limit, with one pass.
    let limit = match &rule.bucket {
        Some(bucket) if !is_shadow(rule) => format!("bucket {bucket}"),
        _ => format!("rule {}", rule.name),
    };
    match pass.by {
        PassKind::Login => file.hash_of(&["login pass", &key]),
        PassKind::Challenge => file.hash_of(&["challenge pass", &limit, &key]),
        PassKind::Admission => file.hash_of(&["admission pass", &limit, &key]),
    }
}

impl PassTerms {
    /// Each value of its cookie. An earlier mount may have taken that from the request.
    pub fn offered<'a>(&self, facts: &Facts<'a>) -> impl Iterator<Item = Cow<'a, str>> {
        let earlier = facts.request.mount.iter().flat_map(|it| it.earlier.cookies(&self.cookie));
        facts.cookies(&self.cookie).chain(earlier.map(Cow::from))
    }

    /// A shopper comes back from a payment page on another site, and must still have a pass. But another site
    /// must not be able to spend a device's tries at logging in, unless that is where its owner logs in.
    pub fn cookie_attributes(&self, facts: &Facts) -> &'static str {
        let request = facts.request;
        let is_secure = request.target().scheme == "https"
            || request.header("x-forwarded-proto").is_some_and(|it| it.starts_with("https"));
        let is_from_elsewhere = request.header("sec-fetch-site") == Some("cross-site");
        if !is_secure {
            "Path=/; HttpOnly; SameSite=Lax"
        } else if self.kind == PassKind::Login && !is_from_elsewhere {
            "Path=/; HttpOnly; Secure; SameSite=Lax"
        } else {
            "Path=/; HttpOnly; Secure; SameSite=None"
        }
    }
}

impl Rule {
    pub fn takes_pass(&self, kind: PassKind) -> bool {
        self.pass.as_ref().is_some_and(|pass| pass.by == kind)
    }

    #[inline]
    pub fn has_resets(&self) -> bool {
        self.count.as_ref().is_some_and(|count| !count.reset.is_empty())
    }

    /// Other rules take the pass too, and a shadow rule must change nobody's answer.
    pub fn gives_login_pass(&self) -> bool {
        self.takes_pass(PassKind::Login) && self.has_resets() && !is_shadow(self)
    }

    /// The pass's own `rate`, if it has one.
    pub(crate) fn size_for_holder(&self) -> Option<Size> {
        Some(Size::Rate(RateSize::new(&self.name, self.pass.as_ref()?.rate?, None)))
    }
}
