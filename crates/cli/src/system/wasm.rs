//! The command in the npm package, where Node gives it its arguments, its files, the time and the network.

use crate::doctor::{Answer, Call, DEADLINE, MOST_BYTES};
use crate::{Cli, printable_lines};
use anyhow::anyhow;
use clap::Parser;
use rltbe_limiter::Time;
use rltbe_rules::{Document, MAX_FILE_BYTES};
use std::path::Path;
use wasm_bindgen::prelude::*;

// npm/system.js has these.
#[wasm_bindgen(raw_module = "rltbe:system", js_namespace = system)]
extern "C" {
    #[wasm_bindgen(js_name = now)]
    fn now_in_millis() -> f64;
    pub fn setting(name: &str) -> Option<String>;
    pub fn announce(text: &str);
    #[wasm_bindgen(js_name = exists)]
    fn has_file(path: &str) -> bool;
    #[wasm_bindgen(catch)]
    fn read(path: &str, most: usize) -> Result<Vec<u8>, JsValue>;
    #[wasm_bindgen(js_name = sendAll)]
    async fn send_all(calls: &str, deadline: f64, most: usize) -> JsValue;
    #[wasm_bindgen(catch)]
    async fn predeploy(rules: &str) -> Result<(), JsValue>;
}

#[wasm_bindgen]
extern "C" {
    type Failure;
    #[wasm_bindgen(method, getter)]
    fn message(this: &Failure) -> String;
}

pub fn message_of(thrown: JsValue) -> String {
    thrown.unchecked_into::<Failure>().message()
}

/// Fails if some environment of wrangler's configuration could not run these rules, which are JSON.
pub async fn check_environments(rules: &str) -> anyhow::Result<()> {
    predeploy(rules).await.map_err(|thrown| anyhow!(message_of(thrown)))
}

pub fn now() -> Time {
    Time::from_millis(now_in_millis())
}

pub fn exists(path: &Path) -> bool {
    has_file(&path.display().to_string())
}

pub fn open(path: &Path) -> anyhow::Result<Document> {
    let name = path.display().to_string();
    let bytes =
        read(&name, MAX_FILE_BYTES + 1).map_err(|it| anyhow!("{name}: {}", message_of(it)))?;
    Document::from_bytes(&name, bytes).map_err(anyhow::Error::msg)
}

pub struct Network;

impl Network {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self)
    }

    /// Gives each call's answer, or why it has none.
    pub async fn send_all(&self, calls: &[Call]) -> anyhow::Result<Vec<Result<Answer, String>>> {
        let calls = serde_json::to_string(calls)?;
        let answers = send_all(&calls, DEADLINE.as_millis(), MOST_BYTES).await;
        Ok(serde_json::from_str(&answers.as_string().unwrap_or_default())?)
    }
}

/// Returns the exit status, and the texts for standard output and standard error.
#[wasm_bindgen]
pub async fn run(args: Vec<String>) -> Vec<String> {
    let (status, out, err) = match Cli::try_parse_from(["rltbe".to_owned()].into_iter().chain(args))
    {
        Err(help) if !help.use_stderr() => (0, help.to_string(), String::new()),
        Err(error) => (2, String::new(), error.to_string()),
        Ok(cli) => match cli.run().await {
            Ok(output) => (output.finding.into(), output.text, output.remarks),
            Err(error) => (2, String::new(), format!("error: {error:#}\n")),
        },
    };
    vec![status.to_string(), out, printable_lines(&err)]
}

/// For a program that gives the limiter its rules as YAML.
#[wasm_bindgen]
pub fn from_yaml(text: &str) -> Result<String, JsError> {
    let invalid = |why: String| {
        JsError::new(&format!("The rules are not valid: {}", printable_lines(why.trim())))
    };
    let document = Document::from_bytes("rules.yaml", text.into()).map_err(invalid)?;
    let json = document.rules().and_then(|_| document.json());
    json.map_err(|error| invalid(document.annotate(&error)))
}
