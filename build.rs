//! Validates the rules file, so that a mistake fails the build instead of the Worker, and leaves it as
//! JSON for scripts/build.js to bundle.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "proxy")]
    if let Err(message) = embed_rules() {
        for line in message.lines() {
            println!("cargo::error={line}");
        }
    }
}

#[cfg(feature = "proxy")]
fn embed_rules() -> Result<(), String> {
    use rltbe_rules_build::Document;
    use std::path::{Path, PathBuf};

    // scripts/build.js sets this to the file that it finds, so a new file is noticed.
    println!("cargo::rerun-if-env-changed=RLTBE_RULES_FILE");
    let usual = || {
        ["rules.yaml", "rules.yml"]
            .into_iter()
            .find(|name| Path::new(name).exists())
            .unwrap_or("rules.json")
    };
    let path = std::env::var_os("RLTBE_RULES_FILE").map_or_else(|| usual().into(), PathBuf::from);
    println!("cargo::rerun-if-changed={}", path.display());

    let document = Document::open(&path)?;
    let json = document.rules().and_then(|_| document.json());
    let json = json.map_err(|error| document.annotate(&error))?;

    let out = std::env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?;
    std::fs::write(Path::new(&out).join("rules.json"), json).map_err(|error| error.to_string())
}
