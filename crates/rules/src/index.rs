//! Finds the rules worth trying on a path, so that the others cost nothing.

use crate::Facts;
use crate::file::File;
use crate::request::segments_of;
use crate::value::PathForm;

/// A tree of the literal segments with which the rules' paths start.
#[derive(Debug, Default)]
pub(crate) struct Index {
    rules: Vec<usize>,
    /// Sorted by the hash of the segment. A collision only adds a rule to try.
    below: Vec<(u32, Index)>,
}

fn hash(segment: &str) -> u32 {
    segment.bytes().fold(0, mix)
}

#[inline]
fn mix(hash: u32, byte: u8) -> u32 {
    hash.wrapping_mul(31).wrapping_add(byte.into())
}

impl Index {
    pub fn new(file: &File) -> Self {
        let mut root = Self::default();
        for (at, rule) in file.list.iter().enumerate() {
            let Some(patterns) = &rule.when.path else {
                root.rules.push(at);
                continue;
            };
            for pattern in patterns.iter() {
                root.add(at, &mut pattern.prefix(PathForm::Raw));
                root.add(at, &mut pattern.prefix(PathForm::Normal(file.paths)));
            }
        }
        root
    }

    fn add(&mut self, rule: usize, prefix: &mut dyn Iterator<Item = &str>) {
        /// Deeper segments rarely tell rules apart, and the depth bounds the recursion.
        const DEPTH: usize = 8;
        let mut node = self;
        for segment in prefix.take(DEPTH).map(hash) {
            let at = node.below.partition_point(|(known, _)| *known < segment);
            if node.below.get(at).is_none_or(|(known, _)| *known != segment) {
                node.below.insert(at, (segment, Self::default()));
            }
            let Some((_, next)) = node.below.get_mut(at) else { return };
            node = next;
        }
        if node.rules.last() != Some(&rule) {
            node.rules.push(rule);
        }
    }

    #[inline]
    pub fn candidates(&self, facts: &Facts, into: &mut Vec<usize>) {
        into.clone_from(&self.rules);
        if self.below.is_empty() {
            return;
        }
        if let Some(path) = facts.only_path() {
            return self.descend(path, into);
        }
        let mut last = None;
        for (path, _) in facts.paths(true).filter(|(path, _)| last.replace(*path) != Some(*path)) {
            self.descend(path, into);
        }
    }

    fn descend(&self, path: &str, into: &mut Vec<usize>) {
        let mut node = self;
        for segment in segments_of(path) {
            let mut hash = 0;
            for byte in segment.bytes() {
                // A rule for `/login` may match `/login.json` too.
                if byte == b'.' {
                    node.enter(hash, into);
                }
                hash = mix(hash, byte);
            }
            match node.enter(hash, into) {
                Some(next) if !next.below.is_empty() => node = next,
                _ => return,
            }
        }
    }

    /// Finds the node below this one, and adds its rules.
    #[inline]
    fn enter(&self, segment: u32, into: &mut Vec<usize>) -> Option<&Self> {
        let at = self.below.binary_search_by_key(&segment, |(known, _)| *known).ok()?;
        let (_, next) = self.below.get(at)?;
        for rule in &next.rules {
            if let Err(at) = into.binary_search(rule) {
                into.insert(at, *rule);
            }
        }
        Some(next)
    }
}
