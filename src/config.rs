//! Which rules are in force: the live ones from KV, else `RLTBE_RULES`, else the built-in ones.
//! Rules that are refused change nothing.

use crate::host::{self, Scope};
use crate::isolate::Isolate;
use crate::log;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::{Rules, Secret};
use rltbe_limiter::telemetry::hex;
use std::rc::Rc;
use wasm_bindgen::JsValue;
use worker::js_sys::JSON;

/// Good rules, and where they came from.
#[derive(Clone)]
pub struct Edition {
    pub source: &'static str,
    pub text: Rc<str>,
    pub rules: Rc<Rules>,
}

#[derive(Default)]
pub struct Config {
    /// `RLTBE_RULES` and `RLTBE_SECRET` as last seen. A deploy can change them in a running isolate.
    seen: Option<(JsValue, JsValue)>,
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

impl Config {
    pub fn current(&self) -> Option<&Edition> {
        self.live.as_ref().or(self.deployed.as_ref())
    }
}

/// The bindings that `rules` need and the Worker lacks, in a sentence.
pub fn missing_bindings(rules: &Rules, scope: &Scope) -> Option<String> {
    let ledger = [
        ("RLTBE_LEDGER", scope.env.ledger().is_none()),
        ("RLTBE_SECRET", scope.text("RLTBE_SECRET").is_none()),
    ];
    let lacking: Vec<&str> =
        ledger.iter().filter(|(_, lacks)| *lacks).map(|(binding, _)| *binding).collect();
    if let Some(rule) = rules.needs_ledger().filter(|_| !lacking.is_empty()) {
        return Some(format!(
            "The rule \"{}\" uses the ledger, and the Worker has no {}.",
            rule.name,
            lacking.join(" and no ")
        ));
    }
    let named = [
        ("jwt.secret", rules.jwt.as_ref().and_then(|jwt| jwt.secret.as_ref())),
        (
            "telemetry.otlp.headers",
            rules.telemetry.otlp.as_ref().and_then(|otlp| otlp.headers.as_ref()),
        ),
    ];
    // The name is not repeated, in case someone wrote the secret itself there.
    let (field, _) = named
        .iter()
        .find(|(_, binding)| binding.is_some_and(|binding| scope.text(binding).is_none()))?;
    Some(format!("The Worker has no secret of the name that {field} gives."))
}

impl Isolate {
    /// Brings the rules up to date with the bindings. Fails only if there have never been good ones.
    pub fn configure(&mut self, built_in: &str, scope: &Scope) -> Result<(), Problem> {
        let bindings = (scope.env.rules(), scope.env.secret());
        if self.config.seen.as_ref() != Some(&bindings) {
            self.limiter.share_secret(host::text_of(&bindings.1).as_deref());
            let variable = match &bindings.0 {
                object if object.is_object() => JSON::stringify(object).ok().map(String::from),
                text => text.as_string().filter(|text| !text.trim().is_empty()),
            };
            if self.config.seen.replace(bindings).is_none() || variable != self.config.variable {
                self.config.variable = variable;
                self.deploy(built_in);
                self.enforce(scope);
            }
        }
        match &self.config.deployed_refused {
            Some(why) if self.config.in_force.is_none() => {
                Err(Problem::new(500, format!("The rate limiter has no valid rules. {why}")))
            }
            _ => Ok(()),
        }
    }

    fn deploy(&mut self, built_in: &str) {
        let config = &mut self.config;
        let own = || Edition::new("built-in rules", built_in);
        let offered =
            config.variable.as_ref().map_or_else(own, |text| Edition::new("RLTBE_RULES", text));
        config.deployed_refused =
            offered.as_ref().err().inspect(|why| log::error("rules_refused", why)).cloned();
        config.deployed = offered.ok().or(config.deployed.take()).or_else(|| own().ok());
    }

    /// Hands the current rules to the limiter, if it does not have them.
    pub fn enforce(&mut self, scope: &Scope) {
        let Some(edition) = self
            .config
            .current()
            .filter(|edition| self.config.in_force.as_ref() != Some(&edition.text))
            .cloned()
        else {
            return;
        };
        log::info(
            "rules_loaded",
            &[
                ("source", edition.source),
                ("fingerprint", &edition.fingerprint()),
                ("isolate", &self.telemetry.id),
            ],
        );
        if let Some(lack) = missing_bindings(&edition.rules, scope) {
            log::error("binding_missing", &lack);
        }
        #[cfg(feature = "proxy")]
        crate::proxy::set_fallback(
            &serde_json::to_string(&edition.rules.fallback).unwrap_or_default(),
        );
        self.telemetry.expect(&edition.rules);
        self.tokens.clear();
        self.last_refusal = Default::default();
        self.limiter.reload(edition.rules);
        self.config.in_force = Some(edition.text);
    }
}
