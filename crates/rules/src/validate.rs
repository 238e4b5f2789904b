//! The mistakes that only show between fields.

use crate::file::{Action, Cost, File, Isolates, Jwt, Mode, OnLedgerError, Rule};
use crate::limit::{burst, share_a_bucket};
use crate::value::{Amount, Frequency, PathForm};
use crate::{Error, KeyPart, Match, PREFLIGHT, Step, steps};
use rltbe_engine::Span;

const MAX_RULES: usize = 1000;
const MAX_TIERS: usize = 100;
/// A key takes 128 bytes, and docs/limits.md has the rest of the memory budget.
const KEYS: std::ops::RangeInclusive<u32> = 16..=400_000;
const LONGEST_DELAY: Span = Span::secs(600.0);

/// Fails with `$message` at the path `$step…` if `$wrong`.
macro_rules! refuse_if {
    ($wrong:expr, [$($step:expr),*], $($message:tt)+) => {
        if $wrong {
            return Err(Error::new(steps![$($step),*], format!($($message)+)));
        }
    };
}

fn under(mut path: Vec<Step>, result: Result<(), Error>) -> Result<(), Error> {
    result.map_err(|error| {
        path.extend(error.path);
        Error::new(path, error.message)
    })
}

pub(crate) fn file(file: &File) -> Result<(), Error> {
    refuse_if!(
        file.version.is_some_and(|version| version != 1),
        ["version"],
        "this release reads version 1"
    );
    refuse_if!(file.list.len() > MAX_RULES, ["rules"], "there may be at most {MAX_RULES} rules");
    refuse_if!(
        file.max_keys.is_some_and(|keys| !KEYS.contains(&keys)),
        ["max_keys"],
        "use {} to {}",
        KEYS.start(),
        KEYS.end()
    );
    refuse_if!(
        file.fleet.hints && file.fleet.isolates != Isolates::Auto,
        ["fleet", "hints"],
        "hints travel with the head count, which a number for `isolates` turns off; remove one of the two"
    );
    refuse_if!(![10, 12].contains(&file.headers.draft), ["headers", "draft"], "use 10 or 12");
    for (at, suffix) in file.path_suffixes.iter().enumerate() {
        let is_word = !suffix.is_empty() && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric());
        refuse_if!(
            !is_word && suffix != "*",
            ["path_suffixes", at],
            "give an ending of letters and digits with no dot, such as json, or \"*\" for any"
        );
    }
    if let Some(otlp) = &file.telemetry.otlp {
        let is_url = ["https://", "http://"].iter().any(|scheme| otlp.endpoint.starts_with(scheme));
        refuse_if!(
            !is_url,
            ["telemetry", "otlp", "endpoint"],
            "use a URL that starts with https:// or http://"
        );
    }
    for (at, origin) in file.cors.origins.iter().enumerate() {
        let text = origin.as_str();
        let is_origin = text.split_once("://").is_some_and(|(_, host)| !host.contains('/'));
        refuse_if!(
            !is_origin && text != "*" && !text.starts_with('~'),
            ["cors", "origins", at],
            "an origin has a scheme and no path, as in https://app.example.com"
        );
    }
    under(steps!["jwt"], file.jwt.as_ref().map_or(Ok(()), jwt))?;
    for (at, exemption) in file.exempt.iter().enumerate() {
        refuse_if!(
            *exemption == Match::default(),
            ["exempt", at],
            "with no condition, this would exempt every request"
        );
        under(steps!["exempt", at], condition(exemption, file))?;
    }
    for (at, one) in file.list.iter().enumerate() {
        let earlier = file.list.get(..at).unwrap_or_default();
        under(steps!["rules", at], rule(one, file).and_then(|()| beside(one, earlier)))?;
    }
    Ok(())
}

fn jwt(jwt: &Jwt) -> Result<(), Error> {
    refuse_if!(jwt.secret.is_none() && jwt.keys.is_empty(), [], "give `secret` or `keys`");
    let is_binding = |name: &str| {
        name.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_')
    };
    refuse_if!(
        !jwt.secret.as_deref().is_none_or(is_binding),
        ["secret"],
        "give the name of a secret binding, such as JWT_SECRET, and never the secret"
    );
    for (at, key) in jwt.keys.iter().enumerate() {
        refuse_if!(
            key.d.is_some(),
            ["keys", at],
            "this is a private key; give only its public half"
        );
        refuse_if!(
            key.algorithm().is_none(),
            ["keys", at],
            "give an RSA key with `n` and `e`, or an EC key on P-256 with `x` and `y`"
        );
    }
    Ok(())
}

fn condition(condition: &Match, file: &File) -> Result<(), Error> {
    let claims = condition.mentions(&|part| !part.claim.0.is_empty());
    refuse_if!(
        claims && file.jwt.is_none(),
        ["claim"],
        "claims need a top-level `jwt` that says how to verify them"
    );
    Ok(())
}

fn rule(rule: &Rule, file: &File) -> Result<(), Error> {
    refuse_if!(
        &*rule.name == PREFLIGHT,
        ["name"],
        "`{PREFLIGHT}` is the name of the built-in rule behind `cors.preflight_rate`"
    );
    refuse_if!(
        rule.status.is_some_and(|status| !(400..=599).contains(&status)),
        ["status"],
        "a refusal needs a status from 400 to 599"
    );
    refuse_if!(rule.concurrency == Some(0), ["concurrency"], "use 1 or more");
    under(steps!["match"], condition(&rule.when, file))?;
    for (at, part) in rule.key.iter().enumerate() {
        refuse_if!(
            matches!(part, KeyPart::Claim(_)) && file.jwt.is_none(),
            ["key", at],
            "claims need a top-level `jwt` that says how to verify them"
        );
        if let KeyPart::Param(name) = part {
            let declared = rule.when.find_path(&|path| path.position_of(name, PathForm::Raw));
            refuse_if!(declared.is_none(), ["key", at], "`match.path` has no segment `:{name}`");
        }
    }
    refuse_if!(
        rule.tiers.len() > MAX_TIERS,
        ["tiers"],
        "a rule may have at most {MAX_TIERS} tiers"
    );
    for (at, tier) in rule.tiers.iter().enumerate() {
        let repeated = rule.tiers.iter().take(at).any(|earlier| earlier.name == tier.name);
        refuse_if!(
            repeated,
            ["tiers", at, "name"],
            "this rule already has a tier named `{}`",
            tier.name
        );
        under(steps!["tiers", at, "match"], condition(&tier.when, file))?;
        under(steps!["tiers", at], affordable(rule, Some(tier.rate), tier.burst))?;
    }
    if rule.rate.is_none() {
        without_rate(rule)?;
    }
    affordable(rule, rule.rate, rule.burst)?;
    behaviour(rule)
}

fn without_rate(rule: &Rule) -> Result<(), Error> {
    refuse_if!(rule.concurrency.is_none(), [], "missing field `rate`, such as \"100/s\"");
    let about_tokens = [
        ("burst", rule.burst.is_some()),
        ("tiers", !rule.tiers.is_empty()),
        ("cost", rule.cost != Cost::default()),
        ("count", rule.count.is_some()),
        ("delay", rule.delay.is_some()),
        ("backoff", rule.backoff.is_some()),
        ("adaptive", rule.adaptive.is_some()),
        ("bucket", rule.bucket.is_some()),
    ];
    for (field, given) in about_tokens {
        refuse_if!(given, [field], "`{field}` needs a `rate`");
    }
    Ok(())
}

fn affordable(rule: &Rule, rate: Option<Frequency>, given: Option<Amount>) -> Result<(), Error> {
    let (burst, cost) = (burst(rate, given), rule.cost.least());
    refuse_if!(
        cost > burst,
        ["burst"],
        "a request costs {cost} and the burst is {burst}, so none could ever pass; raise `burst`"
    );
    Ok(())
}

fn behaviour(rule: &Rule) -> Result<(), Error> {
    if rule.mode == Mode::Estimated {
        refuse_if!(
            rule.on_ledger_error != OnLedgerError::Estimate,
            ["on_ledger_error"],
            "an estimated rule never calls the ledger; set `mode` to `synced` or `exact`"
        );
    } else {
        refuse_if!(
            rule.concurrency.is_some(),
            ["concurrency"],
            "slots are held in each isolate, since one that died could not give a slot back to the ledger; put `concurrency` in an estimated rule of its own"
        );
        refuse_if!(
            rule.adaptive.is_some(),
            ["adaptive"],
            "each isolate judges the origin for itself, and the ledger needs one rate; put `adaptive` in an estimated rule of its own"
        );
    }
    if let Some(count) = &rule.count {
        let counts_all = count.status.is_none() && count.not_status.is_empty();
        refuse_if!(
            counts_all || !(100..600).any(|status| count.counts(status)),
            ["count"],
            "list the responses that count in `status`, or those that do not in `not_status`"
        );
    }
    if let Some(delay) = rule.delay {
        refuse_if!(
            delay.max.0 > LONGEST_DELAY,
            ["delay", "max"],
            "a request may wait at most 10 minutes"
        );
        refuse_if!(
            rule.action == Action::Degrade,
            ["delay"],
            "a degraded request is forwarded at once, so it cannot also wait"
        );
    }
    if let Some(backoff) = rule.backoff {
        refuse_if!(
            rule.strangers_share_key(),
            ["backoff"],
            "strangers share this key, so one of them could lock the others out; add `ip` or a credential to `key`"
        );
        refuse_if!(
            rule.action == Action::Degrade,
            ["backoff"],
            "a degraded client is never told to wait, so it cannot be early"
        );
        refuse_if!(
            backoff.base().0 > backoff.max().0,
            ["backoff", "base"],
            "`base` is longer than `max`"
        );
    }
    if let Some(adaptive) = rule.adaptive {
        refuse_if!(
            adaptive.min() < 0.01,
            ["adaptive", "min"],
            "use 0.01 or more: some requests must pass to show that the origin has recovered"
        );
        refuse_if!(
            rule.bucket.is_some(),
            ["adaptive"],
            "rules that share a bucket must keep the same rate"
        );
    }
    Ok(())
}

fn beside(rule: &Rule, earlier: &[Rule]) -> Result<(), Error> {
    refuse_if!(
        earlier.iter().any(|other| other.name == rule.name),
        ["name"],
        "there is already a rule named `{}`",
        rule.name
    );
    for other in earlier.iter().filter(|other| share_a_bucket(rule, other)) {
        let per_second = |rule: &Rule| rule.rate.map(Frequency::rate);
        let agreements = [
            ("rate", per_second(rule) == per_second(other)),
            ("key", rule.key == other.key),
            ("mode", rule.mode == other.mode),
        ];
        for (field, agrees) in agreements {
            refuse_if!(
                !agrees,
                [field],
                "this rule shares a bucket with `{}`, so they need the same `{field}`",
                other.name
            );
        }
        let settle_alike = rule.count == other.count && rule.cost.source() == other.cost.source();
        refuse_if!(
            !settle_alike && !rule.when.is_on_other_paths_than(&other.when),
            ["bucket"],
            "a request that also matches `{}` pays this bucket once, so they need the same `count` and `settle`, or different paths",
            other.name
        );
    }
    Ok(())
}
