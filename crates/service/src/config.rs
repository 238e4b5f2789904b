//! Which rules are in force: the live ones from KV, else `RLTBE_RULES`, else the built-in ones.
//! Rules that are refused change nothing.

use crate::forward::Origin;
use crate::{Host, Hosted, Sight, State};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::{Rules, Secret};
use rltbe_limiter::telemetry::hex;
use serde_json::{Map, Value};
use std::rc::Rc;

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
    /// `RLTBE_RULES` as last seen.
    variable: Option<String>,
    pub deployed: Option<Edition>,
    pub live: Option<Edition>,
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

    pub fn fingerprint(&self) -> String {
        hex(Secret::new(&[]).hash(0, self.text.as_bytes()))
    }
}

impl BuiltIn {
    pub fn read(json: &str) -> Self {
        Self(Edition::new("built-in rules", json))
    }

    /// Rules that could not be read at all.
    pub fn refused(why: String) -> Self {
        Self(Err(why))
    }

    /// The rules, or what is wrong with them.
    pub fn rules(&self) -> Result<&Rules, &str> {
        self.0.as_ref().map(|edition| &*edition.rules).map_err(String::as_str)
    }
}

impl Config {
    pub fn new(built_in: BuiltIn) -> Self {
        let (variable, deployed, live, deployed_refused, live_refused, in_force) =
            Default::default();
        Self { built_in, variable, deployed, live, deployed_refused, live_refused, in_force }
    }

    /// What every request is told if there have never been good rules.
    pub fn problem(&self) -> Option<Problem> {
        let why = self.deployed_refused.as_ref().filter(|_| self.in_force.is_none())?;
        Some(Problem::new(500, format!("The rate limiter has no valid rules. {why}")))
    }

    /// The limiter's `name`. It says where the live rules are kept, so they cannot change it.
    fn name(&self) -> Option<&str> {
        self.deployed.as_ref()?.rules.name.as_deref()
    }

    pub fn live_edition(&self, source: &'static str, text: &str) -> Result<Edition, String> {
        let edition = Edition::new(source, text)?;
        match self.name() {
            name if name == edition.rules.name.as_deref() => Ok(edition),
            Some(name) => {
                Err(format!("{source}: `name` must be \"{name}\", as in the deployed rules"))
            }
            None => Err(format!("{source}: `name` can be set only in the deployed rules")),
        }
    }

    fn deploy(&mut self, variable: Option<String>, host: &dyn Host) {
        let own = || self.built_in.0.clone();
        let offered = variable.as_ref().map_or_else(own, |text| Edition::new("RLTBE_RULES", text));
        self.deployed_refused =
            offered.as_ref().err().inspect(|why| host.error("rules_refused", why)).cloned();
        let stand_in = || own_under_name(&own().ok()?.text, variable.as_ref()?);
        self.deployed =
            offered.ok().or(self.deployed.take()).or_else(stand_in).or_else(|| own().ok());
        self.variable = variable;
    }

    pub fn current(&self) -> Option<&Edition> {
        self.live.as_ref().or(self.deployed.as_ref())
    }
}

/// The built-in rules under the `name` of those that were refused, so that a slip in a rule does not
/// lead this limiter into another's live rules and ledger.
fn own_under_name(built_in: &str, refused: &str) -> Option<Edition> {
    let read = |text: &str| {
        let file = serde_json::from_str::<Map<String, Value>>(text.trim_start_matches('\u{feff}'));
        file.ok().filter(|file| file.contains_key("rules"))
    };
    let (name, mut own) = (read(refused)?.remove("name")?, read(built_in)?);
    own.insert("name".to_owned(), name);
    Edition::new("built-in rules", &format!("{:#}\n", Value::from(own))).ok()
}

/// The bindings that `rules` need and the Worker lacks, in a sentence.
pub fn missing_bindings(rules: &Rules, host: &dyn Host) -> Option<String> {
    if let Some((rule, lacks)) = rules.needs_ledger().zip(crate::overrides::lacking(host)) {
        let (name, lacks) = (&rule.name, lacks.replace(" and ", " and no "));
        return Some(format!(
            "The rule \"{name}\" uses the ledger, and the Worker has no {lacks}."
        ));
    }
    if let Some(lack) = host.lacks_for_quotas().filter(|_| rules.has_quota()) {
        return Some(lack.to_owned());
    }
    let customers = rules.customers.as_ref();
    let source = customers.and_then(|from| from.kv.as_ref().or(from.service.as_ref()));
    if let Some(binding) = source.filter(|binding| !host.binds(binding)) {
        return Some(format!("Customers come from {binding}, and the Worker has no such binding."));
    }
    let named = [
        ("customers.headers", customers.and_then(|customers| customers.headers.as_ref())),
        ("jwt.secret", rules.jwt.as_ref().and_then(|jwt| jwt.secret.as_ref())),
        (
            "telemetry.otlp.headers",
            rules.telemetry.otlp.as_ref().and_then(|otlp| otlp.headers.as_ref()),
        ),
    ];
    // The name is not repeated, in case someone wrote the secret itself there.
    let (field, _) = named
        .iter()
        .find(|(_, binding)| binding.is_some_and(|binding| host.text(binding).is_none()))?;
    Some(format!("The Worker has no secret of the name that {field} gives."))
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
        state.deploy(state.config.variable.clone(), self.host);
    }

    /// Reads the settings that every request needs again, for a host on which they can change.
    pub fn configure(self) {
        let state = &mut *self.state();
        state.limiter.share_secret(self.host.text("RLTBE_SECRET").as_deref());
        state.origin = Origin::of(self.host);
        let variable = self.host.setting("RLTBE_RULES").filter(|text| !text.trim().is_empty());
        if state.config.in_force.is_none() || variable != state.config.variable {
            state.deploy(variable, self.host);
        }
    }
}

impl State {
    fn deploy(&mut self, variable: Option<String>, host: &dyn Host) {
        let name = self.config.name().map(str::to_owned);
        self.config.deploy(variable, host);
        if name.as_deref() != self.config.name() {
            (self.live, self.config.live, self.config.live_refused) = Default::default();
        }
        self.enforce(host);
        self.masked().inspect(|why| host.error("deployed_rules_masked", why));
    }

    /// Hands the current rules to the limiter, if it does not have them.
    pub fn enforce(&mut self, host: &dyn Host) {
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
