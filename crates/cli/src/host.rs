//! The option `--host`, which holds rules to what one kind of host can apply.

use rltbe_rules::{Document, Error, Platform, Rules};

#[derive(clap::Args, Default)]
pub struct HostOption {
    /// Where the rules will run: worker, node, lambda-edge, envoy or forward-auth [default: worker]
    #[arg(long, value_name = "NAME")]
    host: Option<Platform>,
}

impl HostOption {
    pub fn platform(&self) -> Platform {
        self.host.unwrap_or_default()
    }

    /// The rules in a document. A rule that the host cannot apply is an error.
    pub fn rules_in(&self, document: &Document) -> Result<Rules, Error> {
        let rules = document.rules()?;
        match self.platform().misfit(&rules) {
            Some(error) => Err(document.locate(error)),
            None => Ok(rules),
        }
    }
}
