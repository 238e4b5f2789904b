//! Reading and changing the live rules.

use super::{Routed, body_text, parameter};
use crate::arrival::Arrival;
use crate::config::Edition;
use crate::needs::missing_bindings;
use crate::reply::{JSON, Reply};
use crate::revisions::{REVISIONS, ReadError, Record};
use crate::{Hosted, IoError, Store, hurried};
use rltbe_ledger::totals::{EndGuard, Watch};
use rltbe_limiter::Span;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::file::Rule;
use rltbe_limiter::rules::value::Duration;
use rltbe_limiter::rules::{MAX_FILE_BYTES, Request, Rules};
use serde_json::json;

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Put,
    /// Back to the rules that were deployed.
    Delete,
    Rollback,
    /// The shorthand `limit=100;burst=20`.
    Deploy,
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
    let (gone, added) = (only_in(old, new), only_in(new, old));
    let advice = match added.iter().find(|rule| gone.iter().any(|it| it.id() == rule.id())) {
        Some(Rule { name, .. }) => {
            format!(
                "The quota \"{name}\" would start afresh, since its `key` or its period has changed."
            )
        }
        None => {
            let (id, Rule { name, .. }) = (gone.first()?.id(), added.first()?);
            format!(
                "The quota \"{name}\" would start afresh, and the counts of \"{id}\" would be left behind. To keep them, give it `id`: \"{id}\"."
            )
        }
    };
    Some(format!("{advice} If a fresh start is meant, send this again with force=1."))
}

fn in_force(on: Hosted) -> Result<Edition, Problem> {
    let edition = on.state().config.current().cloned();
    edition.ok_or_else(|| Problem::new(500, "There are no valid rules."))
}

fn etag(edition: &Edition) -> String {
    format!("\"{}\"", edition.fingerprint())
}

fn shown(on: Hosted) -> Routed {
    let edition = in_force(on)?;
    let record = &on.state().live.known;
    let reply = Reply::new(200, JSON, &*edition.text)
        .with("ETag", &etag(&edition))
        .with("RLTBE-Source", edition.source)
        .with("RLTBE-Revision", &record.revision.to_string());
    Ok(record.undoes().iter().fold(reply, |reply, it| reply.with("RLTBE-Undone", &it.to_string())))
}

fn needs_store(on: Hosted) -> Result<(), Problem> {
    let lack = || Problem::new(409, "Live rules need a KV namespace bound as RLTBE_CONFIG.");
    on.host.has(Store::Config).then_some(()).ok_or_else(lack)
}

/// For the dashboard: the revisions that a rollback can go to, the newest first.
pub async fn revisions(on: Hosted<'_>) -> Routed {
    needs_store(on)?;
    let failed = || Problem::new(503, "RLTBE_CONFIG could not be read.");
    let (current, mut listed) = (on.refresh().await.map_err(|_| failed())?, Vec::new());
    for wanted in (current.revision.saturating_sub(REVISIONS)..=current.revision).rev() {
        let record = on.revision(&current, wanted).await.map_err(|_| failed())?;
        listed.extend(record.map(|Record { revision, at, action, rules, .. }| {
            json!({ "revision": revision, "at": at, "action": action, "is_live": rules.is_some() })
        }));
    }
    Ok(Reply::json(&json!({ "revisions": listed })))
}

fn guard_length(text: String) -> Result<Span, Problem> {
    let lengths = Span::secs(60.0)..=Span::secs(86_400.0);
    let length = text.parse().ok().map(|Duration(span)| span).filter(|it| lengths.contains(it));
    length.ok_or_else(|| Problem::new(400, "`guard` is a time from 1min to 1day, such as 10min."))
}

/// Has the ledger watch the revision that is about to be stored, if the request asks for that.
async fn set_guard(
    on: Hosted<'_>,
    length: Span,
    revision: u64,
    new: &Edition,
) -> Result<(), Problem> {
    if let Some(lack) = on.host.ledger_lack() {
        return Err(Problem::new(409, format!("A guard needs the fleet's totals. {lack}")));
    }
    on.check_in().await;
    let until = on.state().limiter.link().ledger_time(on.host.now()) + length;
    let watch = Watch { revision, fingerprint: new.fingerprint(), until };
    let failed =
        |_| Problem::new(503, "The ledger did not take the guard, so the rules are unchanged.");
    on.tell(watch).await.map_err(failed)
}

pub async fn show(on: Hosted<'_>) -> Routed {
    if on.host.has(Store::Config) {
        // Without KV's word, the rules in force are still the answer.
        let _ = on.refresh().await;
    }
    shown(on)
}

pub async fn change(on: Hosted<'_>, request: &Arrival<'_>, change: Change) -> Routed {
    needs_store(on)?;
    let guard = parameter(on, request, "guard").map(guard_length).transpose()?;
    if guard.is_some() && change != Change::Put {
        return Err(Problem::new(400, "Only PUT rules takes a `guard`.").into());
    }
    let body =
        body_text(on, request, if change == Change::Put { MAX_FILE_BYTES } else { 1024 }).await?;
    // A change builds on the latest rules.
    let record = match on.refresh().await {
        Ok(record) => record,
        Err(ReadError::Unreachable(why)) => {
            let detail = format!("RLTBE_CONFIG failed, and the rules are unchanged: {why}.");
            return Err(Problem::new(503, detail).into());
        }
        // Whole new rules are the way out of a damaged entry.
        Err(ReadError::Damaged(_)) if change == Change::Put => Record::default(),
        Err(ReadError::Damaged(why) | ReadError::Later(why)) => {
            return Err(Problem::new(409, format!("RLTBE_CONFIG: {why}.")).into());
        }
    };
    let before = in_force(on)?;
    // Cloudflare weakens the ETag of a response that it compresses.
    let is_current = |tag: &str| {
        ["*", &etag(&before), &before.fingerprint()].contains(&tag.trim().trim_start_matches("W/"))
    };
    if request.header("if-match").is_some_and(|tags| !tags.split(',').any(is_current)) {
        return Err(Problem::new(
            412,
            "The rules have changed since you read them. GET them again, and redo your change.",
        )
        .into());
    }

    let to = parameter(on, request, "to");
    let to = to.or_else(|| Some(body.trim().strip_prefix("to=")?.to_owned()));
    let (action, mut next) = match change {
        Change::Put => ("put", record.changed_to(Some(body))),
        Change::Delete => ("delete", record.changed_to(None)),
        Change::Rollback => ("rollback", rollback(on, &record, to).await?),
        Change::Deploy => {
            let text = hurried::parse(&body).and_then(|rule| hurried::add(&before, rule));
            ("deploy", record.changed_to(Some(text.map_err(|why| Problem::new(400, why))?)))
        }
    };
    // A limit added in a hurry is no choice against deployed rules that are waiting.
    if change == Change::Deploy && on.state().config.masked.is_some() {
        next.deployed = record.deployed.clone();
    }
    // A job that retries must not make the rules their own previous revision, or start their guard anew.
    let is_in_force = {
        let config = &on.state().config;
        !config.has_superseded_live() && config.masked.is_none()
    };
    let is_repeat = is_in_force && next.rules == record.rules;
    if is_repeat && matches!(change, Change::Put | Change::Deploy) {
        // It may instead undo a change that this location has not seen yet.
        if guard.is_none() {
            on.store_again(&record).await.map_err(|why| write_failed(on, why))?;
        }
        return shown(on);
    }
    if let Some(text) = &next.rules {
        let edition = on
            .state()
            .config
            .live_edition("The rules are refused", text, on.host)
            .map_err(|why| Problem::new(400, why))?;
        missing_bindings(&edition.rules, on.host)
            .map_or(Ok(()), |lack| Err(Problem::new(400, lack)))?;
        if change == Change::Put && parameter(on, request, "force").as_deref() != Some("1") {
            restarted_quota(&before.rules, &edition.rules)
                .map_or(Ok(()), |why| Err(Problem::new(409, why)))?;
        }
        next.fallback = Some(edition.rules.for_fallback());
        if let Some(length) = guard {
            set_guard(on, length, record.revision.saturating_add(1), &edition).await?;
        }
    }
    // This location may not have seen the guarded revision yet, so without a guard of its own it ends any.
    let last = if guard.is_some() { record.revision } else { u64::MAX };
    let revision =
        on.store(record, next, action).await.map_err(|why| write_failed(on, why))?.to_string();
    // An isolate that is told to undo might not see this change in KV yet.
    if on.host.reaches_ledger() {
        let _ = on.tell(EndGuard(last)).await;
    }
    let request_id = request.incoming.id().unwrap_or_default();
    on.host.info(
        "rules_changed",
        &[
            ("action", action),
            ("revision", &revision),
            ("from", &before.fingerprint()),
            ("to", &in_force(on)?.fingerprint()),
            ("request_id", request_id),
        ],
    );
    shown(on)
}

/// A revision that is named is put in force. One step back leaves rules in force that were deployed since.
async fn rollback(on: Hosted<'_>, current: &Record, to: Option<String>) -> Result<Record, Problem> {
    let Some(to) = to else {
        let none = || Problem::new(409, "There is no live change left to roll back.");
        return Ok(earlier(on, current, current.step_back().ok_or_else(none)?).await?.restored());
    };
    let wanted =
        to.parse().map_err(|_| Problem::new(400, "`to` must be the number of a revision."))?;
    let mut record = earlier(on, current, wanted).await?.restored();
    record.deployed = None;
    Ok(record)
}

async fn earlier(on: Hosted<'_>, current: &Record, wanted: u64) -> Result<Record, Problem> {
    let failed = |why| {
        Problem::new(503, format!("RLTBE_CONFIG failed, and the rules are unchanged: {why}."))
    };
    let now = current.revision;
    on.revision(current, wanted).await.map_err(failed)?.ok_or_else(|| {
        let kept = "The ten before it are kept, and one that another location stored can take a minute to show";
        Problem::new(409, format!("Revision {wanted} is not there. The current one is {now}. {kept}."))
    })
}
