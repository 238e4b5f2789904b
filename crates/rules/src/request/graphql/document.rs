//! The root fields of one query, collected as a server collects them before it runs any.

use super::arguments::Variables;
use super::calls::Call;
use super::{GraphqlUse, RootField};
use crate::file::Operation;
use crate::request::Nfkc;
use crate::request::body::Flaw;
use bluejay_core::executable::{OperationDefinition as _, Selection as _};
use bluejay_core::{AsIter, OperationType};
use bluejay_parser::ast::executable::{
    ExecutableDocument, OperationDefinition, Selection, SelectionSet,
};
use bluejay_parser::ast::{Parse, ParseOptions};
use std::borrow::Cow;
use std::collections::HashMap;

const MOST_TOKENS: usize = 15_000;
const DEEPEST: usize = 100;
const TYPENAME: &str = "__typename";

const IN_CYCLE: Flaw = (400, Cow::Borrowed("may have no fragments in a cycle"));
const SAME_NAME: Flaw = (400, Cow::Borrowed("may have no two fragments of one name"));
const NO_OPERATION: Flaw =
    (400, Cow::Borrowed("must have one operation, or name one in `operationName`"));

type Fragments<'a> = HashMap<&'a str, &'a SelectionSet<'a>>;

pub(super) fn root_fields(
    call: &Call,
    wanted: &GraphqlUse,
    nfkc: Nfkc,
) -> Result<Vec<RootField>, Flaw> {
    let Some(query) = &call.query else { return Ok(Vec::new()) };
    let document = parse(query)?;
    let mut fragments = fragments_of(&document)?;
    let chosen = operation_to_run(&document, call.operation_name.as_deref())?;
    let mut variables = Variables::new(chosen, call.variables.as_deref(), nfkc);
    let operation = match chosen.as_ref().operation_type() {
        OperationType::Query => Operation::Query,
        OperationType::Mutation => Operation::Mutation,
        OperationType::Subscription => Operation::Subscription,
    };

    let mut fields: Vec<RootField> = Vec::new();
    let mut places = HashMap::new();
    let mut to_read = vec![chosen.selection_set()];
    while let Some(selections) = to_read.pop() {
        for selection in selections.iter() {
            if variables.leave_out(selection.as_ref().directives()) {
                continue;
            }
            match selection {
                Selection::InlineFragment(inline) => to_read.push(inline.selection_set()),
                // A fragment runs once, however often it is spread.
                Selection::FragmentSpread(spread) => {
                    to_read.extend(fragments.remove(spread.name().as_str()));
                }
                Selection::Field(field) => {
                    let name = field.name().as_str();
                    let value = |path: &String| variables.argument(field.arguments(), path);
                    let arguments: Vec<_> = wanted.0.iter().map(value).collect();
                    // So does a field that is asked for twice under one alias.
                    let first = *places.entry((field.response_key(), name)).or_insert(fields.len());
                    if fields.get(first).is_none_or(|first| first.arguments != arguments) {
                        fields.push(RootField { operation, name: name.to_owned(), arguments });
                    }
                }
            }
            if fields.len() > super::MOST_ROOT_FIELDS {
                return Err(super::TOO_MANY);
            }
        }
    }
    // Clients add this by themselves, and it runs nothing.
    if fields.iter().any(|field| field.name != TYPENAME) {
        fields.retain(|field| field.name != TYPENAME);
    }
    Ok(fields)
}

fn parse(query: &str) -> Result<ExecutableDocument<'_>, Flaw> {
    let options = ParseOptions {
        graphql_ruby_compatibility: false,
        // The parser counts two steps for a selection inside another, and one for the definition.
        max_depth: 2 * DEEPEST + 1,
        max_tokens: Some(MOST_TOKENS),
    };
    ExecutableDocument::parse_with_options(query, options).result.map_err(|errors| {
        let cause = errors.first().map_or("", |error| error.message());
        let must = "must have a valid query, of at most 15,000 tokens and nested at most 100 deep";
        (400, format!("{must} ({cause})").into())
    })
}

fn operation_to_run<'a>(
    document: &'a ExecutableDocument<'a>,
    name: Option<&str>,
) -> Result<&'a OperationDefinition<'a>, Flaw> {
    let all = document.operation_definitions();
    let mut candidates =
        all.iter().filter(|it| all.len() == 1 || name.is_some() && it.as_ref().name() == name);
    match (candidates.next(), candidates.next()) {
        (Some(only), None) => Ok(only),
        _ => Err(NO_OPERATION),
    }
}

fn fragments_of<'a>(document: &'a ExecutableDocument<'a>) -> Result<Fragments<'a>, Flaw> {
    let mut fragments = Fragments::new();
    for fragment in document.fragment_definitions() {
        if fragments.insert(fragment.name().as_str(), fragment.selection_set()).is_some() {
            return Err(SAME_NAME);
        }
    }
    if has_cycle(&fragments) { Err(IN_CYCLE) } else { Ok(fragments) }
}

/// Takes away each fragment that none of the others spreads. Any that are left are in a cycle.
fn has_cycle(fragments: &Fragments) -> bool {
    let mut times_spread: HashMap<&str, usize> = HashMap::new();
    for name in fragments.values().flat_map(|selections| spreads_in(selections)) {
        *times_spread.entry(name).or_default() += 1;
    }
    let mut unspread: Vec<&str> =
        fragments.keys().copied().filter(|name| !times_spread.contains_key(name)).collect();
    let mut left = fragments.len();
    while let Some(name) = unspread.pop() {
        let Some(selections) = fragments.get(name) else { continue };
        left -= 1;
        for spread in spreads_in(selections) {
            let times = times_spread.entry(spread).or_insert(1);
            *times -= 1;
            if *times == 0 {
                unspread.push(spread);
            }
        }
    }
    left > 0
}

/// The names of the fragments that are spread, at any depth.
fn spreads_in<'a>(selections: &'a SelectionSet<'a>) -> Vec<&'a str> {
    let mut names = Vec::new();
    let mut to_read = vec![selections];
    while let Some(selections) = to_read.pop() {
        for selection in selections.iter() {
            match selection {
                Selection::Field(field) => to_read.extend(field.selection_set()),
                Selection::InlineFragment(inline) => to_read.push(inline.selection_set()),
                Selection::FragmentSpread(spread) => names.push(spread.name().as_str()),
            }
        }
    }
    names
}
