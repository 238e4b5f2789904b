//! A browser's answer to a challenge. Turnstile is asked about its token, and only a yes for this host earns a pass.
//!
//! The page sends the answer to its own address, in a header: the passes that it wants, a space, and the token.
//! It goes no further, unless no rule here gives those passes: the page may be that of a limiter behind this one.

use crate::config::trust_url;
use crate::{Edits, Fetch, Hosted, Reply, routes};
use rltbe_limiter::Limiter;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::file::Turnstile;
use rltbe_limiter::rules::{CHALLENGE_HEADER, Facts, Request, Via};
use serde::Deserialize;
use serde_json::json;

/// The page gives its widget this action, so that a token from one of the site's own forms is not taken.
pub const ACTION: &str = "rltbe";
const LONGEST_TOKEN: usize = 2048;
const LARGEST_VERDICT: usize = 16 * 1024;
const NOT_PASSED: &str = "The check was not passed.";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Verdict {
    success: bool,
    hostname: Option<String>,
    action: Option<String>,
    #[serde(rename = "error-codes")]
    error_codes: Vec<String>,
}

/// The passes that the request wants and its token, if it answers a challenge of this limiter's.
#[inline]
pub fn answer_in<'a>(request: &'a Request, limiter: &Limiter) -> Option<(&'a str, &'a str)> {
    limiter.rules().turnstile.as_ref().filter(|_| request.via == Via::Client)?;
    let (wanted, token) = request.header(CHALLENGE_HEADER)?.split_once(' ')?;
    limiter.has_set_challenge(wanted).then_some((wanted, token))
}

/// Sets the passes, or says why not. The page is itself the usual refusal, and stays if it gets none.
pub async fn judge_answer(on: Hosted<'_>, request: &Request, wanted: &str, token: &str) -> Reply {
    let (Ok(reply) | Err(reply)) = earn(on, request, wanted, token).await;
    reply
}

async fn earn(
    on: Hosted<'_>,
    request: &Request,
    wanted: &str,
    token: &str,
) -> Result<Reply, Reply> {
    routes::charge_for_challenge(on, request)?;
    let rules = on.rules();
    let facts = Facts::new(request, &rules);
    let turnstile = rules.turnstile.as_ref().filter(|_| token.len() <= LONGEST_TOKEN);
    let turnstile = turnstile.ok_or_else(|| refusal(NOT_PASSED))?;
    match is_vouched_for(on, turnstile, token, &facts).await {
        Ok(true) => {}
        Ok(false) => return Err(refusal(NOT_PASSED)),
        Err(why) => {
            on.context().complain("challenge_failed", &why);
            return Err(refusal("The check could not be completed."));
        }
    }
    let issued = on.limiter().passes_for_challenge(wanted, &facts, on.now());
    let cookies = on.context().cookies_of(issued);
    if cookies.is_empty() {
        return Err(refusal("Too many people have passed this check from your network."));
    }
    let reply = Reply::new(200, "text/plain", "");
    Ok(cookies.iter().fold(reply, |reply, cookie| reply.with("Set-Cookie", cookie)))
}

/// The page shows `why` to its visitor.
fn refusal(why: &str) -> Reply {
    Problem::new(429, why).into()
}

/// Fails with whatever an operator should hear of.
async fn is_vouched_for(
    on: Hosted<'_>,
    turnstile: &Turnstile,
    token: &str,
    facts: &Facts<'_>,
) -> Result<bool, String> {
    let verdict = ask_turnstile(on, turnstile, token, facts).await?;
    if verdict.error_codes.iter().any(|code| code.contains("secret")) {
        return Err("Turnstile does not know the secret that `turnstile.secret` names.".to_owned());
    }
    if !verdict.success || verdict.action.as_deref() != Some(ACTION) {
        return Ok(false);
    }
    let host = facts.public_host();
    match verdict.hostname.unwrap_or_default() {
        vouched if vouched.eq_ignore_ascii_case(&host) => Ok(true),
        other => {
            Err(format!("Turnstile vouches for {other:.100}, and the request was for {host:.100}."))
        }
    }
}

async fn ask_turnstile(
    on: Hosted<'_>,
    turnstile: &Turnstile,
    token: &str,
    facts: &Facts<'_>,
) -> Result<Verdict, String> {
    trust_url("turnstile.url", turnstile.url(), on.host)?;
    let secret = on.host.text(&turnstile.secret);
    let secret = secret.ok_or("There is no secret of the name that `turnstile.secret` gives.")?;
    let mut question = json!({ "secret": secret, "response": token });
    if let (Some(fields), Some(address)) = (question.as_object_mut(), facts.address()) {
        fields.insert("remoteip".to_owned(), address.to_string().into());
    }
    let url = format!("{}/turnstile/v0/siteverify", turnstile.url());
    let mut headers = Edits::default();
    headers.set("Content-Type", "application/json");
    let call = on.host.fetch(Fetch::post(&url, &headers, &question.to_string(), LARGEST_VERDICT));
    let response = call.await.map_err(|why| format!("Turnstile could not be asked: {why}."))?;
    let verdict = serde_json::from_str(&response.body).ok().filter(|_| response.status < 500);
    verdict.ok_or_else(|| format!("Turnstile answered {} with no verdict.", response.status))
}
