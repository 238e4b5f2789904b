//! The header `Authorization`. Origins read many spellings of one credential alike, so a client must not
//! get a bucket for each.

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};
use std::borrow::Cow;

/// Schemes whose usual spelling is not a capital and then small letters. The ledger stores hashes of
/// the usual spelling, so this list is part of a storage format.
const SCHEMES: [&str; 9] =
    ["ApiKey", "Api-Key", "AWS4-HMAC-SHA256", "DPoP", "HMAC", "JWT", "NTLM", "OAuth", "SSWS"];

/// Reads what origins read, and writes the one correct form.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

/// The scheme and the credential.
fn split(value: &str) -> Option<(&str, &str)> {
    value.split_once([' ', '\t']).map(|(scheme, credential)| (scheme, credential.trim()))
}

fn credential_of<'a>(wanted: &str, value: &'a str) -> Option<&'a str> {
    split(value).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(wanted)).map(|(_, it)| it)
}

/// The credential in `Authorization: Bearer …`.
pub fn bearer(value: &str) -> Option<&str> {
    credential_of("bearer", value)
}

/// For Basic authentication, the user's name without the password, if that can be read.
pub(crate) fn basic_user(value: &str) -> Option<Option<String>> {
    let pair = BASE64.decode(credential_of("basic", value)?).unwrap_or_default();
    let pair = String::from_utf8_lossy(&pair);
    Some(pair.split_once(':').map(|(user, _)| user.to_owned()))
}

/// A header's value as a key. All but `Authorization` are taken as they are.
#[inline]
pub(crate) fn usual_spelling<'a>(header: &str, value: &'a str) -> Cow<'a, str> {
    let is_usual = |token: &str| !token.starts_with(char::is_whitespace);
    if header != "authorization" || value.strip_prefix("Bearer ").is_some_and(is_usual) {
        return value.into();
    }
    split(value).map_or(value.into(), |(scheme, credential)| respell(scheme, credential).into())
}

fn respell(scheme: &str, credential: &str) -> String {
    let known = SCHEMES.iter().find(|known| known.eq_ignore_ascii_case(scheme));
    let scheme = known.map_or_else(|| capitalised(scheme), |known| (*known).to_owned());
    match BASE64.decode(credential) {
        Ok(pair) if scheme == "Basic" => format!("Basic {}", BASE64.encode(pair)),
        _ => format!("{scheme} {credential}"),
    }
}

fn capitalised(word: &str) -> String {
    let mut word = word.to_ascii_lowercase();
    if let Some(initial) = word.get_mut(..1) {
        initial.make_ascii_uppercase();
    }
    word
}
