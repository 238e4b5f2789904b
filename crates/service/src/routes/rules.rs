//! Reading and changing the live rules.

use super::{RouteRequest, Routed, bad_request};
use crate::check_in::check_in;
use crate::config::{
    Edition, REVISIONS, ReadError, Record, hurried, ledger_lack, missing_bindings,
};
use crate::reply::{JSON, Reply};
use crate::{Hosted, IoError, Store};
use rltbe_ledger::totals::{EndGuard, GuardedChange};
use rltbe_limiter::Span;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::file::Rule;
use rltbe_limiter::rules::value::Duration;
use rltbe_limiter::rules::{MAX_FILE_BYTES, Rules};
use serde_json::json;

/// The most that the body of any change but a `PUT` may be.
const SHORTHAND_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Put,
    /// Back to the rules that were deployed.
    Delete,
    Rollback,
    /// The shorthand `limit=100;burst=20`.
    Deploy,
}

impl Change {
    /// As the log and the record have it.
    fn name(self) -> &'static str {
        match self {
            Self::Put => "put",
            Self::Delete => "delete",
            Self::Rollback => "rollback",
            Self::Deploy => "deploy",
        }
    }
}

/// A write that timed out may still land.
fn write_failed(on: Hosted, why: IoError) -> Reply {
    on.host.error("rules_change_in_doubt", &why.to_string());
    let detail = format!(
        "RLTBE_CONFIG did not confirm the change: {why}. GET the rules to see if it was made."
    );
    Reply::from(Problem::new(503, detail)).with("Retry-After", "2")
}

/// Says so if the new rules seem to hold one of the old quotas, but would count it from nothing.
fn restarted_quota(old: &Rules, new: &Rules) -> Option<String> {
    let period = |rule: &Rule| rule.quota.map(|quota| quota.period);
    let only_in = |ours: &Rules, theirs: &Rules| -> Vec<Rule> {
        let is_shared = |rule: &Rule| {
            let is_same =
                |it: &Rule| (it.id(), &it.key, period(it)) == (rule.id(), &rule.key, period(rule));
            theirs.list.iter().any(is_same)
        };
        ours.list.iter().filter(|rule| rule.quota.is_some() && !is_shared(rule)).cloned().collect()
    };
    let gone = only_in(old, new);
    let added = only_in(new, old);
    let advice = match added.iter().find(|rule| gone.iter().any(|it| it.id() == rule.id())) {
        Some(Rule { name, .. }) => {
            format!(
                "The quota \"{name}\" would start afresh, since its `key` or its period has changed."
            )
        }
        None => {
            let id = gone.first()?.id();
            let name = &added.first()?.name;
            format!(
                "The quota \"{name}\" would start afresh, and the counts of \"{id}\" would be left behind. To keep them, give it `id`: \"{id}\"."
            )
        }
    };
    Some(format!("{advice} If a fresh start is meant, send this again with force=1."))
}

fn read_failed(why: IoError) -> Problem {
    Problem::new(503, format!("RLTBE_CONFIG failed, and the rules are unchanged: {why}."))
}

fn in_force(on: Hosted) -> Result<Edition, Problem> {
    let edition = on.config().current().cloned();
    edition.ok_or_else(|| Problem::new(500, "There are no valid rules."))
}

fn etag(edition: &Edition) -> String {
    format!("\"{}\"", edition.fingerprint())
}

fn shown(on: Hosted) -> Routed {
    let edition = in_force(on)?;
    let config = on.config();
    let reply = Reply::new(200, JSON, &*edition.text)
        .with("ETag", &etag(&edition))
        .with("RLTBE-Source", edition.source)
        .with("RLTBE-Revision", &config.record().revision.to_string());
    Ok(match config.record().undoes() {
        Some(revision) => reply.with("RLTBE-Undone", &revision.to_string()),
        None => reply,
    })
}

fn needs_store(on: Hosted) -> Result<(), Problem> {
    if on.host.has(Store::Config) {
        return Ok(());
    }
    Err(Problem::new(409, "Live rules need a KV namespace bound as RLTBE_CONFIG."))
}

pub async fn show(on: Hosted<'_>) -> Routed {
    if on.host.has(Store::Config) {
        // If KV does not answer, the rules in force are still the answer.
        let _ = on.live_rules().refresh().await;
    }
    shown(on)
}

/// For the dashboard: the revisions that a rollback can go to, the newest first.
pub async fn revisions(on: Hosted<'_>) -> Routed {
    needs_store(on)?;
    let failed = || Problem::new(503, "RLTBE_CONFIG could not be read.");
    let current = on.live_rules().refresh().await.map_err(|_| failed())?;
    let mut listed = Vec::new();
    for wanted in (current.revision.saturating_sub(REVISIONS)..=current.revision).rev() {
        let record = on.live_rules().revision(&current, wanted).await.map_err(|_| failed())?;
        if let Some(Record { revision, at, action, rules, .. }) = record {
            let is_live = rules.is_some();
            listed.push(
                json!({ "revision": revision, "at": at, "action": action, "is_live": is_live }),
            );
        }
    }
    Ok(Reply::json(&json!({ "revisions": listed })))
}

pub async fn change(on: Hosted<'_>, request: &RouteRequest<'_>, change: Change) -> Routed {
    needs_store(on)?;
    let guard = guard_length(request, change)?;
    let most = if change == Change::Put { MAX_FILE_BYTES } else { SHORTHAND_BYTES };
    let body = request.text(most).await?;
    let record = latest_record(on, change).await?;
    let before = in_force(on)?;
    check_if_match(request, &before)?;

    let mut next = match change {
        Change::Put => record.changed_to(Some(body)),
        Change::Delete => record.changed_to(None),
        Change::Rollback => {
            let in_body = || body.trim().strip_prefix("to=").map(str::to_owned);
            rollback(on, &record, request.parameter("to").or_else(in_body)).await?
        }
        Change::Deploy => with_hurried_limit(on, &record, &before, &body)?,
    };
    // A job that retries must not make the rules their own previous revision, or start their guard anew.
    if matches!(change, Change::Put | Change::Deploy) && is_repeat(on, &record, &next) {
        // It may instead undo a change that this location has not seen yet.
        if guard.is_none() {
            on.live_rules().store_again(&record).await.map_err(|why| write_failed(on, why))?;
        }
        return shown(on);
    }
    if let Some(text) = &next.rules {
        let edition = usable_edition(on, text)?;
        let is_forced = request.parameter("force").as_deref() == Some("1");
        if change == Change::Put
            && !is_forced
            && let Some(why) = restarted_quota(&before.rules, &edition.rules)
        {
            return Err(Problem::new(409, why).into());
        }
        next.fallback = Some(edition.rules.for_fallback());
        if let Some(length) = guard {
            set_guard(on, length, record.revision.saturating_add(1), &edition).await?;
        }
    }

    // This location may not have seen the guarded revision yet, so without a guard of its own it ends any.
    let earlier_guards = EndGuard(if guard.is_some() { record.revision } else { u64::MAX });
    let stored = on.live_rules().store(record, next, change.name()).await;
    let revision = stored.map_err(|why| write_failed(on, why))?;
    // An isolate that is told to undo might not see this change in KV yet.
    if on.host.reaches_ledger() {
        let _ = on.ledger().tell(earlier_guards).await;
    }
    on.host.info(
        "rules_changed",
        &[
            ("action", change.name()),
            ("revision", &revision.to_string()),
            ("from", &before.fingerprint()),
            ("to", &in_force(on)?.fingerprint()),
            ("request_id", request.request_id()),
        ],
    );
    shown(on)
}

/// The record that a change builds on.
async fn latest_record(on: Hosted<'_>, change: Change) -> Result<Record, Problem> {
    match on.live_rules().refresh().await {
        Ok(record) => Ok(record),
        Err(ReadError::Unreachable(why)) => Err(read_failed(why)),
        // Whole new rules are the way out of a damaged entry.
        Err(ReadError::Damaged { .. }) if change == Change::Put => Ok(Record::default()),
        Err(why) => Err(Problem::new(409, format!("RLTBE_CONFIG: {why}."))),
    }
}

fn check_if_match(request: &RouteRequest, current: &Edition) -> Result<(), Problem> {
    let Some(tags) = request.header("if-match") else { return Ok(()) };
    let accepted = ["*", &etag(current), &current.fingerprint()];
    // Cloudflare weakens the ETag of a response that it compresses.
    if tags.split(',').any(|tag| accepted.contains(&tag.trim().trim_start_matches("W/"))) {
        return Ok(());
    }
    let why = "The rules have changed since you read them. GET them again, and redo your change.";
    Err(Problem::new(412, why))
}

/// Whether `next` has the live rules that are in force already.
fn is_repeat(on: Hosted, current: &Record, next: &Record) -> bool {
    let config = on.config();
    next.rules == current.rules && !config.has_superseded_live() && config.masked().is_none()
}

fn usable_edition(on: Hosted, text: &str) -> Result<Edition, Problem> {
    let edition = on.config().live_edition("The rules are refused", text, on.host);
    let edition = edition.map_err(bad_request)?;
    match missing_bindings(&edition.rules, on.host) {
        Some(lack) => Err(bad_request(lack)),
        None => Ok(edition),
    }
}

fn with_hurried_limit(
    on: Hosted,
    current: &Record,
    in_force: &Edition,
    shorthand: &str,
) -> Result<Record, Problem> {
    let text = hurried::parse(shorthand).and_then(|rule| hurried::add(in_force, rule));
    let mut next = current.changed_to(Some(text.map_err(bad_request)?));
    // Deployed rules that are waiting to come into force go on waiting.
    if on.config().masked().is_some() {
        next.deployed = current.deployed.clone();
    }
    Ok(next)
}

fn guard_length(request: &RouteRequest, change: Change) -> Result<Option<Span>, Problem> {
    let Some(text) = request.parameter("guard") else { return Ok(None) };
    let lengths = Span::secs(60.0)..=Span::secs(86_400.0);
    let length = text.parse().ok().map(|Duration(span)| span).filter(|it| lengths.contains(it));
    match length {
        None => Err(bad_request("`guard` is a time from 1min to 1day, such as 10min.")),
        Some(_) if change != Change::Put => Err(bad_request("Only PUT rules takes a `guard`.")),
        length => Ok(length),
    }
}

/// Has the ledger guard the revision that is about to be stored.
async fn set_guard(
    on: Hosted<'_>,
    length: Span,
    revision: u64,
    new: &Edition,
) -> Result<(), Problem> {
    if let Some(lack) = ledger_lack(on.host) {
        return Err(Problem::new(409, format!("A guard needs the fleet's totals. {lack}")));
    }
    check_in(on).await;
    let until = on.ledger().time() + length;
    let guarded = GuardedChange { revision, fingerprint: new.fingerprint(), until };
    let failed =
        |_| Problem::new(503, "The ledger did not take the guard, so the rules are unchanged.");
    on.ledger().tell(guarded).await.map_err(failed)
}

/// A revision that is named is put in force. One step back leaves rules in force that were deployed since.
async fn rollback(on: Hosted<'_>, current: &Record, to: Option<String>) -> Result<Record, Problem> {
    let Some(to) = to else {
        let none = || Problem::new(409, "There is no live change left to roll back.");
        return Ok(earlier(on, current, current.step_back().ok_or_else(none)?).await?.restored());
    };
    let wanted = to.parse().map_err(|_| bad_request("`to` must be the number of a revision."))?;
    let mut record = earlier(on, current, wanted).await?.restored();
    record.deployed = None;
    Ok(record)
}

async fn earlier(on: Hosted<'_>, current: &Record, wanted: u64) -> Result<Record, Problem> {
    let now = current.revision;
    on.live_rules().revision(current, wanted).await.map_err(read_failed)?.ok_or_else(|| {
        let kept = "The ten before it are kept, and one that another location stored can take a minute to show";
        Problem::new(409, format!("Revision {wanted} is not there. The current one is {now}. {kept}."))
    })
}
