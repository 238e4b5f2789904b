//! One spelling for the many that an origin takes for the same name, mailbox or phone number.

/// Gives text in Unicode's form NFKC. A platform that can do this itself spares its bundle 58 KiB of tables.
pub type Nfkc<'a> = &'a dyn Fn(&str) -> String;

/// An [`Nfkc`] that works anywhere.
pub fn nfkc(text: &str) -> String {
    unicode_normalization::UnicodeNormalization::nfkc(text).collect()
}

/// With fewer, numbers would be confused. With more, a country code or a trunk prefix would matter.
const PHONE_DIGITS: usize = 9;
/// Stands for the last digits of any number in a block.
const ANY_DIGITS: &str = "xxx";

/// What a field holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelling {
    Text,
    Email,
    Phone,
    /// A phone number, of which only the thousand numbers around it matter.
    PhoneBlock,
}

impl Spelling {
    /// `None` if origins could differ on which mailbox or number the value is.
    pub(crate) fn apply(self, value: &str, nfkc: Nfkc) -> Option<String> {
        match self {
            Self::Text => Some(one_spelling(value, nfkc)),
            Self::Email => mailbox(&one_spelling(value, nfkc)),
            Self::Phone => phone_number(value),
            Self::PhoneBlock => phone_number(value).map(block_around),
        }
    }

    /// What it takes, for a message about a value that it does not.
    pub(crate) fn wanted(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Email => "one bare email address",
            Self::Phone | Self::PhoneBlock => "a phone number with no letters and no extension",
        }
    }

    /// As [`Self::apply`], for an operator, who may name a block as it is shown.
    pub(crate) fn apply_to_named(self, value: &str, nfkc: Nfkc) -> Option<String> {
        match value.strip_suffix(ANY_DIGITS) {
            Some(start) if self == Self::PhoneBlock => self.apply(&format!("{start}000"), nfkc),
            _ => self.apply(value, nfkc),
        }
    }
}

/// Lower case can leave a letter beside an accent that belongs in it, and has two forms of sigma.
pub(crate) fn one_spelling(value: &str, nfkc: Nfkc) -> String {
    if value.is_ascii() {
        return value.trim().to_ascii_lowercase();
    }
    nfkc(&folded(nfkc(value).trim()).collect::<String>())
}

/// In lower case, with one form of each letter.
pub(crate) fn folded(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_lowercase).map(|letter| match letter {
        'ς' => 'σ',
        'ſ' => 's',
        other => other,
    })
}

/// Go's JSON decoder, for one, takes `ſ` for `s` and any case for any other.
pub(super) fn same_name(field: &str, name: &str) -> bool {
    folded(field).eq(folded(name))
}

/// The address without spaces and without a `+tag`. Mailers take a name, a comment, quotes or a list as well,
/// and each would be another key.
fn mailbox(address: &str) -> Option<String> {
    let address: String = address.split_whitespace().collect();
    let (local, domain) = address.split_once('@').unwrap_or((&address, ""));
    if address.contains(['<', '>', '(', ')', '"', ',', ';', ':', '\\']) || domain.contains('@') {
        return None;
    }
    let untagged = local.split('+').next()?;
    Some(if domain.is_empty() {
        untagged.to_owned()
    } else {
        format!("{untagged}@{}", domain.trim_end_matches('.'))
    })
}

/// The last digits. Some origins drop an extension, a letter or a digit of another script, and others dial
/// it, so a number may have none of those.
fn phone_number(text: &str) -> Option<String> {
    let number = text.trim_start_matches(|it: char| !it.is_numeric());
    let mut script = None;
    let mut digits = String::new();
    for character in number.chars() {
        if character.is_numeric() {
            let (zero, value) = digit(character);
            if *script.get_or_insert(zero) != zero {
                return None;
            }
            digits.extend(char::from_digit(value, 10));
        } else if character.is_alphabetic() || "#*,;~".contains(character) {
            return None;
        }
    }
    Some(digits.split_off(digits.len().saturating_sub(PHONE_DIGITS)))
}

/// The code of the zero in a digit's script, and the digit's value. Unicode has each script's ten digits in a row.
fn digit(character: char) -> (u32, u32) {
    let code = u32::from(character);
    let is_digit = |code: &u32| char::from_u32(*code).is_some_and(char::is_numeric);
    let value = (0..code).rev().take_while(is_digit).count() as u32 % 10;
    (code - value, value)
}

fn block_around(mut number: String) -> String {
    if !number.is_empty() {
        number.truncate(number.len().saturating_sub(ANY_DIGITS.len()));
        number.push_str(ANY_DIGITS);
    }
    number
}
