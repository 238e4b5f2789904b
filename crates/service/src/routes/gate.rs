//! Who may use a route, and how often.

use super::{RouteRequest, not_found};
use crate::{Host, Hosted, Reply, remedies};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::{Request, Rules, Secret, bearer};
use rltbe_limiter::{Connection, Decision, Limiter, ResponseHead, Span, Time};

/// Once an address has used up its guesses, every token that it offers waits its turn, right or
/// wrong, or else the answer would still tell which it was.
const LIMITS: &str = r#"{ "fleet": { "isolates": 1 }, "max_keys": 4096, "rules": [
    { "name": "budget", "rate": "1/s", "burst": 10 },
    { "name": "token-guesses", "rate": "2/s", "burst": 10, "delay": { "max": "3s" }, "count": { "status": 401 } },
    { "name": "challenges", "rate": "10/s", "burst": 100 }
] }"#;
const PUBLIC_LIMIT: usize = 0;
const GUESS_LIMIT: usize = 1;
const CHALLENGE_LIMIT: usize = 2;
/// A token this long cannot be found by guessing at any pace, so the right one never waits.
const UNGUESSABLE: usize = 32;
/// A shorter one could be guessed from many addresses, so it opens nothing.
const SHORTEST: usize = 24;

/// Each token has two settings. The second is taken too, so that callers can move to a new value one by one.
type Token = [&'static str; 2];
const ADMIN: Token = ["RLTBE_ADMIN_TOKEN", "RLTBE_ADMIN_TOKEN_PREVIOUS"];
const SERVICE: Token = ["RLTBE_SERVICE_TOKEN", "RLTBE_SERVICE_TOKEN_PREVIOUS"];
const USAGE: Token = ["RLTBE_USAGE_TOKEN", "RLTBE_USAGE_TOKEN_PREVIOUS"];
pub const LEDGER: Token = ["RLTBE_LEDGER_TOKEN", "RLTBE_LEDGER_TOKEN_PREVIOUS"];
/// The names of the settings that open routes.
pub const TOKENS: &[&str] = [ADMIN, SERVICE, USAGE, LEDGER].as_flattened();

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Anyone, as often as they like.
    Open,
    /// Any client, a few times a second.
    Anyone,
    /// The dashboard's files: they hold no data, and exist only if there is an admin token.
    Page,
    Service,
    /// As `Service`, with the token in a header of its own, since `Authorization` is the client's.
    Gateway,
    /// As `Service`, for Kubernetes, which takes any status but 200 for an outage.
    Webhook,
    Usage,
    Ledger,
    Admin,
}

impl Access {
    /// The token that opens it, besides the admin's.
    fn own_token(self) -> Option<Token> {
        match self {
            Self::Service | Self::Gateway | Self::Webhook => Some(SERVICE),
            Self::Usage => Some(USAGE),
            Self::Ledger => Some(LEDGER),
            Self::Open | Self::Anyone | Self::Page | Self::Admin => None,
        }
    }

    fn token_names(self) -> impl Iterator<Item = &'static str> {
        [ADMIN].into_iter().chain(self.own_token()).flatten()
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

/// Compares keyed hashes, so the time taken says nothing about where two tokens differ.
pub fn is_among(offered: &str, tokens: &[String], secret: Secret) -> bool {
    let hash = |text: &str| [2, 3].map(|purpose| secret.hash(purpose, text.as_bytes()));
    let usable = tokens.iter().filter(|token| token.len() >= SHORTEST);
    usable.filter(|token| hash(offered) == hash(token)).count() > 0
}

/// What to say of the token of this name, if it is too short.
pub fn too_short(name: &str, token: &str) -> Option<String> {
    (token.len() < SHORTEST).then(|| format!(
        "{name} has fewer than {SHORTEST} characters, so it opens nothing. Make one with: openssl rand -hex 32"
    ))
}

/// A sentence for each token that is too short.
pub fn short_tokens(host: &dyn Host) -> impl Iterator<Item = String> {
    TOKENS.iter().filter_map(move |name| too_short(name, &host.text(name)?))
}

pub fn wrong_gateway_token(host: &dyn Host) -> String {
    let [name, _] = SERVICE;
    let remedy = match host.text(name) {
        Some(_) => format!("Give it the value of {name}."),
        None => format!("There is no {name}. {}", remedies::set_secret(host.platform(), name)),
    };
    format!(
        "A gateway has asked with a wrong token, and so acts as if the limiter were down. {remedy}"
    )
}

fn unauthorized(access: Access, host: &dyn Host) -> Reply {
    let header = if access == Access::Gateway { "RLTBE-Token:" } else { "Authorization: Bearer" };
    let mut sentences = vec![format!("This route needs a valid token, as {header} TOKEN.")];
    sentences.extend(access.token_names().filter_map(|name| too_short(name, &host.text(name)?)));
    Problem::new(401, sentences.join(" ")).into()
}

/// Fails if the request's address answers challenges too often, since each answer is a call to Turnstile.
pub fn charge_for_challenge(on: Hosted, request: &Request) -> Result<(), Reply> {
    charge_address(on, CHALLENGE_LIMIT, request)
}

fn charge_address(on: Hosted, limit: usize, request: &Request) -> Result<(), Reply> {
    let address = on.address_of(request);
    on.service.routes.gate.borrow_mut().charge(limit, address, on.now()).map(drop)
}

/// Fails with the reply for a request that may not use a route.
pub async fn enter(
    on: Hosted<'_>,
    access: Access,
    request: &RouteRequest<'_>,
) -> Result<(), Reply> {
    let offered = match access {
        Access::Open => return Ok(()),
        Access::Anyone if request.head().method() == "OPTIONS" => return Ok(()),
        Access::Anyone => return charge_address(on, PUBLIC_LIMIT, request.head()),
        Access::Page if access.token_names().any(|name| on.host.text(name).is_some()) => {
            return Ok(());
        }
        Access::Gateway => request.header("rltbe-token"),
        _ => request.header("authorization").and_then(bearer),
    };
    let Err(refusal) = check_token(on, access, offered, request).await else {
        request.arrival.incoming.sender_is_trusted();
        return Ok(());
    };
    if !is_from_gateway(access, offered, request) {
        return Err(refusal);
    }
    on.telemetry().fresh.wrong_gateway_tokens += 1;
    on.context().complain("gateway_token_wrong", &wrong_gateway_token(on.host));
    if access == Access::Webhook {
        return Err(refusal);
    }
    // A gateway would pass any 4xx on, as the fault of each of its clients.
    let why = "The rate limiter needs a valid token from this gateway, as RLTBE-Token: TOKEN.";
    Err(Reply::from(Problem::new(503, why)).with("Retry-After", "1"))
}

/// A gateway may have been given no token at all. It is then told from a passer-by by the rest of its question.
fn is_from_gateway(access: Access, offered: Option<&str>, request: &RouteRequest) -> bool {
    let describes_request =
        ["x-forwarded-uri", "rltbe-host"].iter().any(|it| request.header(it).is_some());
    match access {
        Access::Gateway => offered.is_some() || describes_request,
        Access::Webhook => request.head().method() == "POST",
        _ => false,
    }
}

async fn check_token(
    on: Hosted<'_>,
    access: Access,
    offered: Option<&str>,
    request: &RouteRequest<'_>,
) -> Result<(), Reply> {
    let gate = &on.service.routes.gate;
    let tokens: Vec<String> = access.token_names().filter_map(|name| on.host.text(name)).collect();
    if tokens.is_empty() {
        let is_open = access.own_token() == Some(SERVICE) && on.host.is_private();
        return if is_open { Ok(()) } else { Err(not_found().into()) };
    }
    let offered = offered.ok_or_else(|| unauthorized(access, on.host))?;

    let is_right = is_among(offered, &tokens, gate.borrow().secret);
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
