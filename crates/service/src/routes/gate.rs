//! Who may use a route, and how often.

use super::{RouteRequest, not_found};
use crate::{Host, Hosted, Reply};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::{Rules, Secret, bearer};
use rltbe_limiter::{Connection, Decision, Limiter, ResponseHead, Span, Time};

/// Once an address has used up its guesses, every token that it offers waits its turn, right or
/// wrong, or else the answer would still tell which it was.
const LIMITS: &str = r#"{ "fleet": { "isolates": 1 }, "max_keys": 4096, "rules": [
    { "name": "budget", "rate": "1/s", "burst": 10 },
    { "name": "token-guesses", "rate": "2/s", "burst": 10, "delay": { "max": "3s" }, "count": { "status": 401 } }
] }"#;
const PUBLIC_LIMIT: usize = 0;
const GUESS_LIMIT: usize = 1;
/// A token this long cannot be found by guessing at any pace, so the right one never waits.
const UNGUESSABLE: usize = 32;
/// A shorter one could be guessed from many addresses, so it opens nothing.
const SHORTEST: usize = 24;
const ADMIN_TOKEN: &str = "RLTBE_ADMIN_TOKEN";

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

impl Access {
    /// The setting whose token opens it, besides the admin's.
    fn own_token(self) -> Option<&'static str> {
        match self {
            Self::Service | Self::Gateway => Some("RLTBE_SERVICE_TOKEN"),
            Self::Usage => Some("RLTBE_USAGE_TOKEN"),
            Self::Ledger => Some("RLTBE_LEDGER_TOKEN"),
            Self::Anyone | Self::Page | Self::Admin => None,
        }
    }

    fn token_names(self) -> impl Iterator<Item = &'static str> {
        [ADMIN_TOKEN].into_iter().chain(self.own_token())
    }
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

    /// Compares keyed hashes, so the time taken says nothing about where two tokens differ.
    fn is_among(&self, offered: &str, tokens: &[String]) -> bool {
        let hash = |text: &str| [2, 3].map(|purpose| self.secret.hash(purpose, text.as_bytes()));
        let usable = tokens.iter().filter(|token| token.len() >= SHORTEST);
        usable.filter(|token| hash(offered) == hash(token)).count() > 0
    }

    fn charge(&mut self, limit: usize, address: u64, now: Time) -> Result<Decision, Reply> {
        let mut decision = Decision::default();
        self.limiter.select_key(limit, &address.to_le_bytes(), 1.0, Connection(0), &mut decision);
        self.limiter.reserve(&mut decision, now);
        match decision.refusal() {
            None => Ok(decision),
            Some(refusal) => Err(Reply::from(refusal).with_limits(&decision)),
        }
    }

    /// Counts a token if it is wrong. Gives how long its answer must wait.
    fn note_guess(&mut self, address: u64, is_right: bool, now: Time) -> Result<Span, Reply> {
        let mut decision = self.charge(GUESS_LIMIT, address, now)?;
        let head = ResponseHead { status: if is_right { 200 } else { 401 }, header: &|_| None };
        self.limiter.responded(&mut decision, &head, now);
        Ok(decision.delay())
    }
}

fn too_short(name: &str, host: &dyn Host) -> Option<String> {
    host.text(name).filter(|token| token.len() < SHORTEST)?;
    Some(format!(
        "{name} has fewer than {SHORTEST} characters, so it opens nothing. Make one with: openssl rand -hex 32"
    ))
}

/// A sentence for each token that is too short.
pub fn short_tokens(host: &dyn Host) -> impl Iterator<Item = String> {
    let others = [Access::Service, Access::Usage, Access::Ledger].map(Access::own_token);
    let names = [ADMIN_TOKEN].into_iter().chain(others.into_iter().flatten());
    names.filter_map(move |name| too_short(name, host))
}

fn unauthorized(access: Access, host: &dyn Host) -> Reply {
    let header = if access == Access::Gateway { "RLTBE-Token:" } else { "Authorization: Bearer" };
    let mut sentences = vec![format!("This route needs a valid token, as {header} TOKEN.")];
    sentences.extend(access.token_names().filter_map(|name| too_short(name, host)));
    Problem::new(401, sentences.join(" ")).into()
}

/// Fails with the reply for a request that may not use a route.
pub async fn enter(
    on: Hosted<'_>,
    access: Access,
    request: &RouteRequest<'_>,
) -> Result<(), Reply> {
    let gate = &on.service.routes.gate;
    let tokens: Vec<String> = access.token_names().filter_map(|name| on.host.text(name)).collect();
    let offered = match access {
        Access::Anyone if request.head().method() == "OPTIONS" => return Ok(()),
        Access::Anyone => {
            let address = on.address_of(request.head());
            return gate.borrow_mut().charge(PUBLIC_LIMIT, address, on.now()).map(drop);
        }
        Access::Service | Access::Gateway if tokens.is_empty() && on.host.is_private() => {
            return Ok(());
        }
        _ if tokens.is_empty() => return Err(not_found().into()),
        Access::Page => return Ok(()),
        Access::Gateway => request.header("rltbe-token"),
        Access::Service | Access::Usage | Access::Ledger | Access::Admin => {
            request.header("authorization").and_then(bearer)
        }
    };
    let offered = offered.ok_or_else(|| unauthorized(access, on.host))?;

    let is_right = gate.borrow().is_among(offered, &tokens);
    if is_right && offered.len() >= UNGUESSABLE {
        return Ok(());
    }
    let wait = gate.borrow_mut().note_guess(on.address_of(request.head()), is_right, on.now())?;
    on.host.sleep(wait).await;
    if is_right {
        Ok(())
    } else if wait > Span::ZERO {
        let problem = Problem::new(429, "Too many wrong tokens have come from this address.");
        Err(Reply::from(problem).with("Retry-After", "1"))
    } else {
        Err(unauthorized(access, on.host))
    }
}
