//! How JSON Web Tokens are verified.

use crate::value::{Duration, HeaderName, List, Name};

section! {
    /// How tokens are verified for `claim` keys and matches. A token that fails counts as absent.
    pub struct Jwt {
        /// The name of the secret binding that holds the HS256 secret, of 32 bytes or more. Never the secret itself.
        pub secret: Option<Name>,
        /// Where the issuer publishes its public keys. They are fetched, kept and refreshed.
        pub jwks_url: Option<String>,
        /// A service binding through which `jwks_url` is fetched, for an issuer that is another Worker.
        pub service: Option<Name>,
        /// Public keys, as in the `keys` of a JWKS document.
        #[serde(default)]
        pub keys: List<Jwk>,
        /// `iss` must be one of these. Required with `jwks_url`.
        #[serde(default, deserialize_with = "crate::value::given")]
        pub issuer: Option<List<String>>,
        /// `aud` must include one of these. Required with `jwks_url`. "*" takes any audience, or none.
        #[serde(default, deserialize_with = "crate::value::given")]
        pub audience: Option<List<String>>,
        /// The header that holds the token, with or without `Bearer`. Default: authorization.
        pub header: Option<HeaderName>,
        /// A cookie that holds the token when the header is absent.
        pub cookie: Option<String>,
        /// How far clocks may disagree about `exp` and `nbf`. Default: not at all.
        pub leeway: Option<Duration>,
    }
}

/// A public JSON Web Key. Members that verifying does not need are ignored.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(expecting = "a JSON Web Key")]
pub struct Jwk {
    /// RSA, EC or OKP.
    pub kty: String,
    pub kid: Option<String>,
    /// If given, the one algorithm that the key verifies.
    pub alg: Option<String>,
    /// A key for anything but `sig` is not used.
    #[serde(rename = "use")]
    pub purpose: Option<String>,
    pub key_ops: Option<List<String>>,
    pub n: Option<String>,
    pub e: Option<String>,
    pub crv: Option<String>,
    pub x: Option<String>,
    pub y: Option<String>,
    /// Read only so that a private key is refused.
    #[cfg_attr(feature = "schema", schemars(skip))]
    pub d: Option<String>,
}

/// RFC 7518 asks for 2,048 bits. In base64 a character is six bits, and `A` is six zeros.
fn is_long_modulus(modulus: &str) -> bool {
    modulus.trim_start_matches('A').trim_end_matches('=').len() >= 2048 / 6
}

impl Jwk {
    /// The algorithms that this key verifies, so that a token cannot choose another for it.
    pub fn algorithms(&self) -> impl Iterator<Item = &'static str> {
        let is_point = self.x.is_some() && self.y.is_some();
        let possible: &[&str] = match (self.kty.as_str(), self.crv.as_deref()) {
            _ if self.purpose.as_ref().is_some_and(|purpose| purpose != "sig") => &[],
            _ if self.key_ops.as_ref().is_some_and(|ops| ops.iter().all(|op| op != "verify")) => {
                &[]
            }
            ("RSA", _) if self.n.as_deref().is_some_and(is_long_modulus) && self.e.is_some() => {
                &["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]
            }
            ("EC", Some("P-256")) if is_point => &["ES256"],
            ("EC", Some("P-384")) if is_point => &["ES384"],
            ("EC", Some("P-521")) if is_point => &["ES512"],
            ("OKP", Some("Ed25519")) if self.x.is_some() => &["EdDSA", "Ed25519"],
            _ => &[],
        };
        possible.iter().copied().filter(|name| self.alg.as_ref().is_none_or(|alg| alg == name))
    }

    pub fn is_usable(&self) -> bool {
        self.algorithms().next().is_some()
    }

    /// The members that make up the key itself, as JSON.
    pub fn material(&self) -> String {
        let members =
            [("n", &self.n), ("e", &self.e), ("crv", &self.crv), ("x", &self.x), ("y", &self.y)];
        let given = members.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let mut key = serde_json::Map::new();
        key.extend(
            given
                .chain([("kty", &self.kty)])
                .map(|(name, text)| (name.to_owned(), text.as_str().into())),
        );
        serde_json::Value::from(key).to_string()
    }
}
