//! Boolean conditions, simplified as they are built, and written out as a rule's `match`.

use rltbe_rules::value::Pattern;
use serde_json::{Map, Value, json};
use std::rc::Rc;

#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// A field of `match` (with a name, for `header` and the like) fits one of these patterns.
    Is(&'static str, Option<String>, Rc<[String]>),
    All(Rc<[Condition]>),
    Any(Rc<[Condition]>),
    Not(Rc<Condition>),
}
use Condition::{All, Any, Is, Not};

/// A PCRE as a pattern of the rules, unless it uses what a linear-time engine lacks.
pub fn regex(source: &str, any_case: bool) -> Result<String, String> {
    let pattern = format!("~{}{source}", if any_case { "(?i)" } else { "" });
    pattern.parse::<Pattern>().map(|_| pattern)
}

impl Condition {
    pub fn always() -> Self {
        All([].into())
    }

    pub fn never() -> Self {
        Any([].into())
    }

    pub fn is(field: &'static str, pattern: impl Into<String>) -> Self {
        Is(field, None, [pattern.into()].into())
    }

    pub fn is_never(&self) -> bool {
        matches!(self, Any(parts) if parts.is_empty())
    }

    fn is_always(&self) -> bool {
        matches!(self, All(parts) if parts.is_empty())
    }

    pub fn negated(self) -> Self {
        match self {
            Not(inner) => Rc::unwrap_or_clone(inner),
            _ if self.is_always() => Self::never(),
            _ if self.is_never() => Self::always(),
            _ => Not(self.into()),
        }
    }

    pub fn and(self, other: Self) -> Self {
        Self::all([self, other])
    }

    pub fn unless(self, others: impl IntoIterator<Item = Self>) -> Self {
        self.and(Self::any(others).negated())
    }

    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for part in parts {
            match part {
                All(inner) => flat.extend_from_slice(&inner),
                _ if part.is_never() => return part,
                _ => flat.push(part),
            }
        }
        if flat.len() == 1 { flat.remove(0) } else { All(flat.into()) }
    }

    /// Alternatives on one field become one list.
    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut lists = Vec::<(_, Vec<String>)>::new();
        let mut rest = Vec::new();
        for part in parts
            .into_iter()
            .flat_map(|part| if let Any(inner) = part { inner.to_vec() } else { vec![part] })
        {
            match part {
                Is(field, name, patterns) => {
                    match lists.iter_mut().find(|(known, _)| *known == (field, name.clone())) {
                        Some((_, list)) => list.extend_from_slice(&patterns),
                        None => lists.push(((field, name), patterns.to_vec())),
                    }
                }
                _ if part.is_always() => return part,
                _ => rest.push(part),
            }
        }
        let mut flat: Vec<Self> = lists
            .into_iter()
            .map(|((field, name), list)| Is(field, name, list.into()))
            .chain(rest)
            .collect();
        if flat.len() == 1 { flat.remove(0) } else { Any(flat.into()) }
    }

    /// How many patterns it has, counted no further than `most`: parts are shared, so the
    /// written form can be vastly larger than this one.
    pub fn size(&self, most: usize) -> usize {
        match self {
            Is(_, _, patterns) => patterns.len(),
            Not(inner) => inner.size(most),
            All(parts) | Any(parts) => {
                parts.iter().fold(
                    1,
                    |size, part| if size > most { size } else { size + part.size(most - size) },
                )
            }
        }
    }

    pub fn written(&self) -> Map<String, Value> {
        let mut fields = Map::new();
        let mut not = Vec::new();
        for part in if let All(parts) = self { parts } else { std::slice::from_ref(self) } {
            let (field, value) = match part {
                Is(field, None, patterns) => (*field, one_or_list(json!(**patterns))),
                Is(field, Some(name), patterns) => {
                    (*field, json!({ name: one_or_list(json!(**patterns)) }))
                }
                Any(parts) | All(parts) => ("any", parts.iter().map(Self::written).collect()),
                Not(inner) => {
                    let excluded = if let Any(parts) = &**inner {
                        parts
                    } else {
                        std::slice::from_ref(&**inner)
                    };
                    not.extend(excluded.iter().map(|one| Value::from(one.written())));
                    continue;
                }
            };
            // A field can appear once, so a second condition on it is negated twice.
            if fields.contains_key(field) {
                not.push(json!({ "not": { field: value } }));
            } else {
                fields.insert(field.to_owned(), value);
            }
        }
        fields.extend((!not.is_empty()).then(|| ("not".to_owned(), one_or_list(not.into()))));
        fields
    }
}

pub fn one_or_list(list: Value) -> Value {
    match list {
        Value::Array(mut items) if items.len() == 1 => items.remove(0),
        list => list,
    }
}
