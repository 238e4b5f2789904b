//! Finds the line and column that a path of fields leads to, or comes closest to.

use crate::value::Named;
use crate::{Place, Step};
use serde_json::value::RawValue;

pub(crate) fn in_json(text: &str, path: &[Step]) -> Option<Place> {
    let mut value: &RawValue = serde_json::from_str(text).ok()?;
    let mut shown = value;
    for step in path {
        let found = match step {
            Step::Field(name) => {
                serde_json::from_str(value.get()).ok().and_then(|Named::<&RawValue, _>(fields)| {
                    fields.into_iter().find(|(key, _)| {
                        serde_json::from_str(key.get()).is_ok_and(|key: String| key == *name)
                    })
                })
            }
            Step::Item(at) => serde_json::from_str(value.get())
                .ok()
                .and_then(|items: Vec<&RawValue>| items.get(*at).map(|item| (*item, *item))),
        };
        // A lone value that stands for a list has no item to step into.
        (shown, value) = found.unwrap_or((shown, value));
    }
    let before = text.get(..shown.get().as_ptr().addr().checked_sub(text.as_ptr().addr())?)?;
    let column = before.rsplit('\n').next()?.chars().count() + 1;
    Some(Place { line: before.split('\n').count(), column })
}

#[cfg(feature = "files")]
pub(crate) use yaml::Node as YamlTree;

#[cfg(feature = "files")]
mod yaml {
    use crate::{Place, Step};
    use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
    use serde_saphyr::{Location, Spanned};

    /// The children of a node: how each is reached, and where it starts.
    pub(crate) struct Node(Vec<(Step, Location, Node)>);

    impl Node {
        pub fn place_of(&self, path: &[Step]) -> Place {
            let mut node = self;
            let mut place = Place { line: 1, column: 1 };
            for step in path {
                if let Some((_, at, child)) = node.0.iter().find(|(known, ..)| known == step) {
                    node = child;
                    place = Place { line: at.line() as usize, column: at.column() as usize };
                }
            }
            place
        }
    }

    impl<'de> Deserialize<'de> for Node {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            from.deserialize_any(Node(Vec::new()))
        }
    }

    macro_rules! leaves {
        ($($visit:ident($($type:ty)?)),*) => {$(
            fn $visit<E: de::Error>(self $(, _: $type)?) -> Result<Self, E> {
                Ok(self)
            }
        )*};
    }

    impl<'de> Visitor<'de> for Node {
        type Value = Self;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("YAML")
        }

        leaves!(
            visit_bool(bool),
            visit_i64(i64),
            visit_u64(u64),
            visit_f64(f64),
            visit_str(&str),
            visit_unit(),
            visit_none()
        );

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
            while let Some(item) = items.next_element::<Spanned<Self>>()? {
                self.0.push((Step::Item(self.0.len()), item.referenced, item.value));
            }
            Ok(self)
        }

        fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
            while let Some((name, value)) = fields.next_entry::<Spanned<String>, Self>()? {
                self.0.push((Step::Field(name.value), name.referenced, value));
            }
            Ok(self)
        }
    }
}
