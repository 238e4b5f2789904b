//! A file of customers, which stands in for the lookup.

use anyhow::{Context, anyhow, ensure};
use rltbe_rules::{Absent, Customer, Facts};
use serde::Deserialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use std::{collections::HashMap, io::Read, path::Path, rc::Rc};

const MOST_BYTES: u64 = 64 * 1024 * 1024;

/// By the SHA-256 of the credential, in hexadecimal.
pub struct Customers(HashMap<String, Rc<Customer>>);

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "give an object of customers by credential, or a list of { key, value }"
)]
enum File {
    ByCredential(Map<String, Value>),
    /// What `wrangler kv bulk put` takes.
    Bulk(Vec<Entry>),
}

#[derive(Deserialize)]
struct Entry {
    key: String,
    value: Value,
}

fn sha256(credential: &str) -> String {
    format!("{:x}", Sha256::digest(credential))
}

impl Customers {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let mut text = String::new();
        std::fs::File::open(path)?.take(MOST_BYTES + 1).read_to_string(&mut text)?;
        ensure!(text.len() as u64 <= MOST_BYTES, "a file of customers may be at most 64 MiB");
        let entries: Vec<(String, Value)> =
            match serde_json::from_str(text.trim_start_matches('\u{feff}')).context("not valid")? {
                File::ByCredential(entries) => entries.into_iter().collect(),
                File::Bulk(entries) => entries.into_iter().map(|it| (it.key, it.value)).collect(),
            };
        let read = |((name, value), number): ((String, Value), usize)| {
            let json = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let customer =
                Customer::from_json(&json).map_err(|why| anyhow!("entry {number}: {why}"))?;
            let is_digest = name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
            Ok((if is_digest { name.to_ascii_lowercase() } else { sha256(&name) }, customer.into()))
        };
        entries.into_iter().zip(1..).map(read).collect::<anyhow::Result<_>>().map(Self)
    }

    pub fn find(&self, facts: &Facts) -> Result<Rc<Customer>, Absent> {
        let source = facts.rules().customers.as_ref().ok_or(Absent::NotGiven)?;
        let credential = source.credential(facts).map_err(|_| Absent::Unknown)?;
        let credential = credential.ok_or(Absent::NotGiven)?;
        // A credential may itself look like a digest, and so be in the file as it is.
        self.0
            .get(&sha256(&credential))
            .or(self.0.get(&*credential))
            .cloned()
            .ok_or(Absent::Unknown)
    }
}
