//! The root fields that a GraphQL request would run.
//!
//! `calls` finds each query with its variables, wherever a server might look for them. `document` reads one
//! query, and `arguments` the values in it. What servers could read in different ways is not forwarded.

mod arguments;
mod calls;
mod document;

pub(super) use calls::is_parameter;

use super::body::{Content, Flaw, rules_changed};
use super::{Fault, Nfkc};
use crate::Rules;
use crate::file::{GraphqlMatch, Operation, Persisted};
use std::borrow::Cow;
use std::rc::Rc;

const MOST_ROOT_FIELDS: usize = 1000;
/// A root field, and some of the checks and calls to the ledger that it may cause.
const FIELD_BYTES: usize = 1024;
const TOO_MANY: Flaw = (400, Cow::Borrowed("may have at most 1,000 root fields"));

/// The arguments that a file's rules read.
#[derive(Clone, Debug, Default)]
pub(crate) struct GraphqlUse(Vec<String>);

impl GraphqlUse {
    pub fn add_argument(&mut self, path: &String) {
        if !self.0.contains(path) {
            self.0.push(path.clone());
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct RootFields {
    pub list: Vec<RootField>,
    arguments: GraphqlUse,
}

#[derive(Clone, Debug)]
pub(crate) struct RootField {
    operation: Operation,
    name: String,
    /// In the order of [`GraphqlUse`].
    arguments: Vec<arguments::Argument>,
}

/// Why a request's root fields are not known.
#[derive(Clone, Debug)]
pub(crate) enum Unread {
    Flawed(Flaw),
    /// It names a query that only the server has the text of.
    Persisted(Sent),
}

/// How a client has sent its queries, and so expects their results.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sent {
    Alone,
    InBatchOf(usize),
}

impl From<Flaw> for Unread {
    fn from(flaw: Flaw) -> Self {
        Self::Flawed(flaw)
    }
}

/// A request that has no GraphQL in it has no root fields.
pub(super) fn read(
    content: &Content,
    url_query: &str,
    wanted: &GraphqlUse,
    rules: &Rules,
    nfkc: Nfkc,
) -> Result<RootFields, Unread> {
    let mut list = Vec::new();
    let mut has_persisted = false;
    let sent = calls::each(content, url_query, &mut |call| {
        has_persisted |= call.is_persisted();
        list.extend(document::root_fields(&call, wanted, nfkc)?);
        if list.len() > MOST_ROOT_FIELDS { Err(TOO_MANY) } else { Ok(()) }
    })?;
    if has_persisted && rules.graphql.persisted == Persisted::Ask {
        return Err(Unread::Persisted(sent));
    }
    Ok(RootFields { list, arguments: wanted.clone() })
}

impl RootFields {
    /// An argument of one of them, in the one spelling that a body's field has.
    pub fn argument<'a>(&self, field: &'a RootField, path: &str) -> Result<Option<&'a str>, Fault> {
        let at = self.arguments.0.iter().position(|known| known == path);
        match at.and_then(|at| field.arguments.get(at)).ok_or_else(rules_changed)? {
            Ok(value) => Ok(value.as_deref()),
            Err(arguments::Unreadable) => Err(Fault::Rejected(
                400,
                format!(
                    "The rate limit reads the argument `{path}`, which must be given once, as text or a number of at most 1 KiB."
                ),
            )),
        }
    }
}

impl RootField {
    /// About how much memory it takes, with its part of what others share.
    pub fn bytes(&self) -> usize {
        let texts = self.arguments.iter().flatten().flatten();
        let shares = texts.map(|text| text.len() / Rc::strong_count(text));
        FIELD_BYTES + self.name.len() + size_of_val(&*self.arguments) + shares.sum::<usize>()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn fits(&self, wanted: &GraphqlMatch) -> bool {
        wanted.field.iter().any(|pattern| pattern.matches(&self.name))
            && wanted.operation.as_ref().is_none_or(|listed| listed.contains(&self.operation))
    }
}
