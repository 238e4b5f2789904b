//! Who may use a route, and how often.

use crate::arrival::Arrival;
use crate::{Host, Hosted, Reply, State};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::{Facts, Request, Rules, Secret, bearer};
use rltbe_limiter::{Connection, Decision, Limiter, ResponseHead, Span, Time};

/// Once an address has used up its guesses, every token that it offers waits its turn, right or
/// wrong, or else the answer would still tell which it was.
const LIMITS: &str = r#"{ "fleet": { "isolates": 1 }, "max_keys": 4096, "rules": [
    { "name": "budget", "rate": "1/s", "burst": 10 },
    { "name": "token-guesses", "rate": "2/s", "burst": 10, "delay": { "max": "3s" }, "count": { "status": 401 } }
] }"#;
const BUDGET: usize = 0;
const GUESSES: usize = 1;
/// A token this long cannot be found by guessing at any pace, so the right one never waits.
const UNGUESSABLE: usize = 32;
/// A shorter one could be guessed from many addresses, so it opens nothing.
const SHORTEST: usize = 24;
const TOKENS: [&str; 4] =
    ["RLTBE_ADMIN_TOKEN", "RLTBE_SERVICE_TOKEN", "RLTBE_USAGE_TOKEN", "RLTBE_LEDGER_TOKEN"];

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Anyone,
    /// The dashboard's files: they hold no data, and exist only if there is an admin token.
    Page,
    Service,
    /// As `Service`, with the token in a header of its own, since `Authorization` is the client's.
    Gateway,
    Usage,
    Ledger,
    Admin,
}

pub struct Gate {
    limiter: Limiter,
    secret: Secret,
}

impl Gate {
    pub fn new(seed: &[u8]) -> Self {
        Self {
            limiter: Limiter::new(Rules::from_json(LIMITS).unwrap_or_else(|_| Rules::none()), seed),
            secret: Secret::new(seed),
        }
    }

    /// The hash of a request's address.
    pub fn client(&self, request: &Arrival, rules: &Rules) -> u64 {
        self.secret.address(&Facts::new(request, rules))
    }

    /// Compares keyed hashes, so the time taken says nothing about where two tokens differ.
    fn same(&self, offered: &str, token: &str) -> bool {
        let hash = |text: &str| [2, 3].map(|purpose| self.secret.hash(purpose, text.as_bytes()));
        hash(offered) == hash(token)
    }
}

impl State {
    fn pass_gate(&mut self, limit: usize, request: &Arrival, now: Time) -> Result<Decision, Reply> {
        let mut decision = Decision::default();
        let client = self.gate.client(request, self.limiter.rules());
        self.gate.limiter.select_key(
            limit,
            &client.to_le_bytes(),
            1.0,
            Connection(0),
            &mut decision,
        );
        self.gate.limiter.reserve(&mut decision, now);
        match decision.refusal() {
            None => Ok(decision),
            Some(refusal) => Err(Reply::from(refusal).with_limits(&decision)),
        }
    }
}

fn complaint_about(name: &str, host: &dyn Host) -> Option<String> {
    host.text(name).filter(|token| token.len() < SHORTEST)?;
    Some(format!(
        "{name} has fewer than {SHORTEST} characters, so it opens nothing. Make one with: openssl rand -hex 32"
    ))
}

/// A sentence for each token that is too short.
pub fn short_tokens(host: &dyn Host) -> impl Iterator<Item = String> {
    TOKENS.into_iter().filter_map(move |name| complaint_about(name, host))
}

pub fn not_found() -> Problem {
    Problem::new(404, "There is no such route.")
}

pub async fn enter(on: Hosted<'_>, access: Access, request: &Arrival<'_>) -> Result<(), Reply> {
    let narrower = match access {
        Access::Service | Access::Gateway => Some("RLTBE_SERVICE_TOKEN"),
        Access::Usage => Some("RLTBE_USAGE_TOKEN"),
        Access::Ledger => Some("RLTBE_LEDGER_TOKEN"),
        _ => None,
    };
    let names = || ["RLTBE_ADMIN_TOKEN"].into_iter().chain(narrower);
    let tokens: Vec<String> = names().filter_map(|name| on.host.text(name)).collect();
    let unauthorized = || {
        let header =
            if access == Access::Gateway { "RLTBE-Token:" } else { "Authorization: Bearer" };
        let needs = format!("This route needs a valid token, as {header} TOKEN.");
        let too_short = names().filter_map(|name| complaint_about(name, on.host));
        Problem::new(401, too_short.fold(needs, |detail, more| format!("{detail} {more}")))
    };
    let offered = match access {
        Access::Anyone if request.method() == "OPTIONS" => return Ok(()),
        Access::Anyone => {
            return on.state().pass_gate(BUDGET, request, on.host.now()).map(drop);
        }
        Access::Service | Access::Gateway if tokens.is_empty() && on.host.is_private() => {
            return Ok(());
        }
        _ if tokens.is_empty() => return Err(not_found().into()),
        Access::Page => return Ok(()),
        Access::Gateway => request.header("rltbe-token").ok_or_else(unauthorized)?,
        Access::Service | Access::Usage | Access::Ledger | Access::Admin => {
            request.header("authorization").and_then(bearer).ok_or_else(unauthorized)?
        }
    };

    let usable = tokens.iter().filter(|token| token.len() >= SHORTEST);
    let is_right = usable.fold(false, |found, token| found | on.state().gate.same(offered, token));
    if is_right && offered.len() >= UNGUESSABLE {
        return Ok(());
    }
    let mut decision = on.state().pass_gate(GUESSES, request, on.host.now())?;
    let head = ResponseHead { status: if is_right { 200 } else { 401 }, header: &|_| None };
    on.state().gate.limiter.responded(&mut decision, &head, on.host.now());
    let turn = decision.delay();
    on.host.sleep(turn).await;
    match (is_right, turn > Span::ZERO) {
        (true, _) => Ok(()),
        (false, false) => Err(unauthorized().into()),
        (false, true) => Err(Reply::from(Problem::new(
            429,
            "Too many wrong tokens have come from this address.",
        ))
        .with("Retry-After", "1")),
    }
}
