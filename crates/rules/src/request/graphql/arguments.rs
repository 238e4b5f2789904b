//! The values of arguments: written in the query, given as variables, or left to a variable's default.

use crate::request::Nfkc;
use crate::request::fields::{scalar, scalar_text};
use crate::request::members::{decoded, each_member};
use crate::request::spelling::one_spelling;
use bluejay_core::executable::OperationDefinition as _;
use bluejay_core::{AsIter, Directive as _, Value as _, ValueReference};
use bluejay_parser::ast::executable::OperationDefinition;
use bluejay_parser::ast::{ConstValue, Value, VariableArguments, VariableDirectives};
use serde_json::Value as Json;
use std::collections::HashMap;
use std::rc::Rc;

const MOST_VALUE_BYTES: usize = 1024;

/// It is a list or an object, is too long, or is given twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Unreadable;

/// In the one spelling that a body's field has. Any number of fields may share a variable's.
pub(super) type Argument = Result<Option<Rc<str>>, Unreadable>;

#[derive(Clone, PartialEq)]
enum Found {
    Nothing,
    Flag(bool),
    Text(Rc<str>),
}

type Scalar = Result<Found, Unreadable>;

/// The variables of one operation.
pub(super) struct Variables<'a> {
    by_name: HashMap<&'a str, Variable<'a>>,
    is_unreadable: bool,
    nfkc: Nfkc<'a>,
}

#[derive(Default)]
struct Variable<'a> {
    /// As JSON.
    given: Option<&'a str>,
    default: Option<&'a ConstValue<'a>>,
    /// What has been found at each path, since any number of fields may use a large variable.
    found: Vec<(String, Scalar)>,
}

impl<'a> Variables<'a> {
    pub fn new(
        operation: &'a OperationDefinition<'a>,
        json: Option<&'a str>,
        nfkc: Nfkc<'a>,
    ) -> Self {
        let mut by_name = HashMap::new();
        let mut is_unreadable = false;
        let definitions = operation.as_ref().variable_definitions();
        for definition in definitions.iter().flat_map(|definitions| definitions.iter()) {
            let variable = Variable { default: definition.default_value(), ..Variable::default() };
            is_unreadable |= by_name.insert(definition.variable().name(), variable).is_some();
        }
        if let Some(json) = json.filter(|json| !matches!(json.trim(), "" | "null")) {
            let read =
                each_member(json, &mut |name, value| match by_name.get_mut(&*decoded(name?)?) {
                    Some(variable) => variable.given.replace(value).is_none().then_some(()),
                    None => Some(()),
                });
            is_unreadable |= read.is_none();
        }
        Self { by_name, is_unreadable, nfkc }
    }

    /// Whether `@skip` or `@include` keeps a selection from running.
    pub fn leave_out(&mut self, directives: Option<&VariableDirectives>) -> bool {
        directives.iter().flat_map(|directives| directives.iter()).any(|directive| {
            let skips_if = match directive.name().as_str() {
                "skip" => true,
                "include" => false,
                _ => return false,
            };
            self.in_arguments(directive.arguments(), "if") == Ok(Found::Flag(skips_if))
        })
    }

    /// `path` is an argument's name, or names joined by dots that lead into an input object.
    pub fn argument(&mut self, arguments: Option<&VariableArguments>, path: &str) -> Argument {
        Ok(match self.in_arguments(arguments, path)? {
            Found::Nothing => None,
            Found::Flag(flag) => Some(flag.to_string().into()),
            Found::Text(text) => Some(text),
        })
    }

    fn in_arguments(&mut self, arguments: Option<&VariableArguments>, path: &str) -> Scalar {
        let (first, rest) = first_step(path);
        let all = arguments.iter().flat_map(|arguments| arguments.iter());
        match only(all.filter(|argument| argument.name().as_str() == first))? {
            Some(argument) => self.in_value(argument.value(), rest),
            None => Ok(Found::Nothing),
        }
    }

    fn in_value<const CONST: bool>(&mut self, value: &Value<CONST>, path: &str) -> Scalar {
        let (first, rest) = first_step(path);
        match value.as_ref() {
            ValueReference::Variable(variable) => self.in_variable(variable.name(), path),
            ValueReference::Object(object) if !path.is_empty() => {
                match only(object.iter().filter(|(name, _)| name.as_str() == first))? {
                    Some((_, value)) => self.in_value(value, rest),
                    None => Ok(Found::Nothing),
                }
            }
            ValueReference::Null => Ok(Found::Nothing),
            _ if !path.is_empty() => Err(Unreadable),
            ValueReference::String(text) | ValueReference::Enum(text) => self.spelled(text.into()),
            ValueReference::Integer(number) => self.spelled(number.to_string().into()),
            ValueReference::Float(number) => self.spelled(number.into()),
            ValueReference::Boolean(flag) => Ok(Found::Flag(flag)),
            ValueReference::List(_) | ValueReference::Object(_) => Err(Unreadable),
        }
    }

    fn in_variable(&mut self, name: &str, path: &str) -> Scalar {
        let variable = self.by_name.get(name).filter(|_| !self.is_unreadable).ok_or(Unreadable)?;
        if let Some((_, value)) = variable.found.iter().find(|(known, _)| known == path) {
            return value.clone();
        }
        let value = match (variable.given, variable.default) {
            (Some(json), _) => in_json(json, path).and_then(|value| self.spelled(value)),
            (None, Some(default)) => self.in_value(default, path),
            (None, None) => Ok(Found::Nothing),
        };
        if let Some(variable) = self.by_name.get_mut(name) {
            variable.found.push((path.to_owned(), value.clone()));
        }
        value
    }

    /// Normalising can make a text many times longer, so it must be short before and after.
    fn spelled(&self, value: Json) -> Scalar {
        if let Json::Bool(flag) = value {
            return Ok(Found::Flag(flag));
        }
        let Some(text) = scalar_text(value) else { return Ok(Found::Nothing) };
        let is_short = |text: &String| text.len() <= MOST_VALUE_BYTES;
        let spelled = Some(text).filter(is_short).map(|text| one_spelling(&text, self.nfkc));
        spelled.filter(is_short).map(|text| Found::Text(text.into())).ok_or(Unreadable)
    }
}

fn in_json(json: &str, path: &str) -> Result<Json, Unreadable> {
    if path.is_empty() || json == "null" {
        return Some(json)
            .filter(|it| it.len() <= MOST_VALUE_BYTES)
            .and_then(scalar)
            .ok_or(Unreadable);
    }
    let (first, rest) = first_step(path);
    let mut found = None;
    let read = each_member(json, &mut |name, value| {
        let is_repeated = decoded(name?)? == first && found.replace(value).is_some();
        (!is_repeated).then_some(())
    });
    read.ok_or(Unreadable)?;
    in_json(found.unwrap_or("null"), rest)
}

/// The first name in a path, and the rest.
fn first_step(path: &str) -> (&str, &str) {
    path.split_once('.').unwrap_or((path, ""))
}

fn only<T>(mut found: impl Iterator<Item = T>) -> Result<Option<T>, Unreadable> {
    let first = found.next();
    if found.next().is_some() { Err(Unreadable) } else { Ok(first) }
}
