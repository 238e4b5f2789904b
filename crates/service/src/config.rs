//! Which rules are in force. The *deployed* ones are `RLTBE_RULES`, or else those that are built in. *Live*
//! ones from KV take their place, until other rules are deployed.
//!
//! Rules that are refused change nothing. Nothing stands in for them either, so an isolate that has
//! never had good rules serves no request.

use crate::forward::Origin;
use crate::needs::{misfit, missing_bindings};
use crate::revisions::Record;
use crate::{Host, Hosted, Neighbours, Sight, State, hurried, routes};
use rltbe_ledger::hex;
use rltbe_limiter::LedgerAccess;
use rltbe_limiter::answer::Problem;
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
}

/// The rules to use when no setting or store has others. Reading them needs no host, so it can be
/// done before the first request.
#[derive(Clone)]
pub struct BuiltIn(Result<Edition, String>);

pub struct Config {
    built_in: BuiltIn,
    /// `RLTBE_RULES` as last seen, and the other limiters that it might have been for.
    variable: Option<(String, Neighbours)>,
    pub deployed: Option<Edition>,
    pub live: Option<Edition>,
    /// In force in place of live rules that are older than the deployed ones.
    newer: Option<Edition>,
    /// Why newer deployed rules are not in force.
    pub masked: Option<String>,
    /// The first live rules that this isolate met were refused, and may have had a strict rule.
    pub lacks_live: bool,
    /// Why the rules last offered from each source were refused.
    pub deployed_refused: Option<String>,
    pub live_refused: Option<String>,
    in_force: Option<Rc<str>>,
}

impl Edition {
    pub fn new(source: &'static str, text: &str) -> Result<Self, String> {
        let rules = Rules::from_json(text).map_err(|error| format!("{source}: {error}"))?;
        Ok(Self { source, text: text.trim_start_matches('\u{feff}').into(), rules: rules.into() })
    }

    pub fn is_built_in(&self) -> bool {
        self.source == BUILT_IN
    }

    pub fn fingerprint(&self) -> String {
        hex(Secret::new(&[]).hash(0, self.text.as_bytes()))
    }

    /// As [`Self::fingerprint`], but the same however the JSON is laid out.
    pub fn identity(&self) -> String {
        let mut value: Value = serde_json::from_str(&self.text).unwrap_or_default();
        value.sort_all_objects();
        hex(Secret::new(&[]).hash(0, value.to_string().as_bytes()))
    }

    fn on(self, host: &dyn Host) -> Result<Self, String> {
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

fn variable(host: &dyn Host) -> Option<String> {
    host.setting("RLTBE_RULES").filter(|text| !text.trim().is_empty())
}

impl Config {
    pub fn new(built_in: BuiltIn) -> Self {
        Self {
            built_in,
            variable: None,
            deployed: None,
            live: None,
            newer: None,
            masked: None,
            lacks_live: false,
            deployed_refused: None,
            live_refused: None,
            in_force: None,
        }
    }

    /// What every request is told if there are no rules to judge it by.
    #[inline]
    pub fn problem(&self) -> Option<Problem> {
        let why = match self.deployed {
            None => self.deployed_refused.as_ref(),
            Some(_) => {
                self.live_refused.as_ref().filter(|_| self.lacks_live && self.newer.is_none())
            }
        };
        Some(Problem::new(503, format!("The rate limiter has no valid rules. {}", why?)))
    }

    /// The limiter's `name`. It says where the live rules are kept, so they cannot change it.
    fn name(&self) -> Option<&str> {
        self.deployed.as_ref()?.rules.name.as_deref()
    }

    pub fn live_edition(
        &self,
        source: &'static str,
        text: &str,
        host: &dyn Host,
    ) -> Result<Edition, String> {
        let edition = Edition::new(source, text)?.on(host)?;
        match self.name() {
            name if name == edition.rules.name.as_deref() => Ok(edition),
            Some(name) => {
                Err(format!("{source}: `name` must be \"{name}\", as in the deployed rules"))
            }
            None => Err(format!("{source}: `name` can be set only in the deployed rules")),
        }
    }

    pub fn current(&self) -> Option<&Edition> {
        self.newer.as_ref().or(self.live.as_ref()).or(self.deployed.as_ref())
    }

    /// Whether the stored live rules have given way to deployed ones.
    pub fn has_superseded_live(&self) -> bool {
        self.newer.is_some()
    }

    /// The deployed rules, with the record's hurried limit on top, if they have changed since it was stored.
    fn deployed_since(&self, record: &Record) -> Option<Edition> {
        let (deployed, then) = (self.deployed.as_ref()?, record.deployed.as_ref()?);
        if record.rules.is_none() || *then == deployed.fingerprint() || *then == deployed.identity()
        {
            return None;
        }
        let with_limit = |rule| Edition::new(deployed.source, &hurried::add(deployed, rule)?);
        let hurried = record.hurried_limit().and_then(|rule| with_limit(rule).ok());
        hurried.or(Some(deployed.clone()))
    }

    /// Decides between the deployed rules and the live ones, which came from this record.
    fn choose(&mut self, record: &Record) {
        self.newer = self.deployed_since(record);
        let both = self.newer.as_ref().zip(record.rules.as_ref());
        self.masked = both.and_then(|(newer, live)| why_masked(&newer.rules, live));
        if self.masked.is_some() {
            self.newer = None;
        }
    }
}

/// Why these deployed rules may not take the place of the live ones, which need not be valid.
fn why_masked(deployed: &Rules, live: &str) -> Option<String> {
    let is_kept = |id: &String| deployed.list.iter().any(|it| it.id() == id && it.is_strict());
    let why = match Rules::strict_ids(live) {
        Some(ids) => format!(
            "they lack the strict rule \"{}\" of the live rules. Deploy them with it, or DELETE /.rltbe/rules if it is meant to go",
            ids.into_iter().find(|id| !is_kept(id))?
        ),
        None => "the live rules cannot be read, and may have a strict rule. DELETE /.rltbe/rules if they are meant to go".to_owned(),
    };
    Some(format!("The deployed rules are not in force, since {why}."))
}

impl Hosted<'_> {
    /// What this limiter calls a key of the config store, or a ledger object, that is its own.
    pub(crate) fn own(self, thing: &str) -> String {
        self.state().config.name().map_or(thing.to_owned(), |name| format!("{thing}:{name}"))
    }

    /// Takes other built-in rules. If they are not valid, the last good ones stay in force.
    pub fn redeploy(self, built_in: BuiltIn) {
        let state = &mut *self.state();
        state.config.built_in = built_in;
        state.deploy(self.host);
    }

    /// Reads the settings that every request needs again, for a host on which they can change.
    pub fn configure(self) {
        let state = &mut *self.state();
        state.limiter.share_secret(self.host.text("RLTBE_SECRET").as_deref());
        state.origin = Origin::of(self.host);
        state.limiter.set_ledger(
            self.host.ledger_lack().map_or(LedgerAccess::Linked, LedgerAccess::Lacking),
        );
        state.limiter.rules().use_ledger(self.host.ledger_use());
        let variable = variable(self.host).map(|text| (text, self.host.neighbours()));
        if state.config.in_force.is_none() || variable != state.config.variable {
            state.config.variable = variable;
            state.deploy(self.host);
        }
        for complaint in routes::short_tokens(self.host) {
            state.complain("token_too_short", &complaint, self.host);
        }
    }
}

impl State {
    fn deploy(&mut self, host: &dyn Host) {
        let config = &mut self.config;
        let name = config.name().map(str::to_owned);
        let offered = config.built_in.for_host(host, host.neighbours());
        if config.variable.is_some() && offered.as_ref().is_ok_and(Edition::is_built_in) {
            let message =
                "RLTBE_RULES has another `name` than these rules, so it does not replace them.";
            host.info("rules_not_replaced", &[("message", message)]);
        }
        config.deployed_refused =
            offered.as_ref().err().inspect(|why| host.error("rules_refused", why)).cloned();
        config.deployed = offered.ok().or(config.deployed.take());
        if name.as_deref() != config.name() {
            (self.live, config.live, config.live_refused) = Default::default();
        }
        self.choose_rules(host);
    }

    /// Called when the deployed rules or the live ones have changed.
    pub fn choose_rules(&mut self, host: &dyn Host) {
        self.config.choose(&self.live.known);
        self.enforce(host);
        let Config { deployed_refused, live_refused, masked, .. } = &self.config;
        self.telemetry.rules_invalid =
            deployed_refused.is_some() || live_refused.is_some() || masked.is_some();
        if let Some(why) = masked {
            host.error("deployed_rules_masked", why);
        }
    }

    /// Hands the current rules to the limiter, if it does not have them.
    fn enforce(&mut self, host: &dyn Host) {
        let Some(edition) = self
            .config
            .current()
            .filter(|edition| self.config.in_force.as_ref() != Some(&edition.text))
            .cloned()
        else {
            return;
        };
        host.info(
            "rules_loaded",
            &[
                ("source", edition.source),
                ("fingerprint", &edition.fingerprint()),
                ("isolate", &self.telemetry.id),
            ],
        );
        edition.rules.use_ledger(host.ledger_use());
        if let Some(lack) = missing_bindings(&edition.rules, host) {
            host.error("binding_missing", &lack);
        }
        host.enforcing(&edition.rules);
        self.telemetry.expect(&edition.rules, host.now());
        self.tokens.change_rules(self.limiter.rules(), &edition.rules);
        if edition.rules.customers != self.limiter.rules().customers {
            self.directory = Default::default();
        }
        (self.last_refusal, self.sight) = (None, Sight::ALL);
        self.limiter.reload(edition.rules);
        self.config.in_force = Some(edition.text);
    }
}
