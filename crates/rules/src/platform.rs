//! The kinds of host that the limiter runs on.

use crate::Sight;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Platform {
    #[default]
    Worker,
    Node,
    /// An instance takes one request at a time, so a flood meets ever new ones.
    LambdaEdge,
    /// The filter inside Envoy.
    Envoy,
    /// A gateway asks about each request. As a host, this is `rltbe serve`.
    ForwardAuth,
}

impl Platform {
    const NAMES: [(&str, Self); 5] = [
        ("worker", Self::Worker),
        ("node", Self::Node),
        ("lambda-edge", Self::LambdaEdge),
        ("envoy", Self::Envoy),
        ("forward-auth", Self::ForwardAuth),
    ];

    /// The most that it ever sees of a request.
    pub const fn sight(self) -> Sight {
        let elsewhere = Sight { place: false, ..Sight::ALL };
        match self {
            Self::Worker => Sight::ALL,
            Self::Node => elsewhere,
            Self::LambdaEdge => Sight { response: false, ..elsewhere },
            // Envoy sends a request's head on before its body has come, unless it is told to hold every body.
            Self::Envoy => Sight { body: false, ..elsewhere },
            Self::ForwardAuth => Sight::HEAD,
        }
    }
}

impl FromStr for Platform {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        let names = || Self::NAMES.map(|(name, _)| name).join(", ");
        found.map(|(_, platform)| *platform).ok_or_else(|| format!("the hosts are {}", names()))
    }
}
