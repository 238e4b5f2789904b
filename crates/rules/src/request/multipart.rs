//! The fields of a `multipart/form-data` body.
//!
//! Parsers differ on a form that is not quite well made, and a field could hide in the difference. So only a
//! form as browsers and HTTP libraries write it is read, and any other is not forwarded.

use super::body::{Flaw, NOT_TEXT};
use futures_util::{FutureExt, stream};
use multer::{Field, Multipart};
use std::borrow::Cow;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;

const MALFORMED: Flaw = (400, Cow::Borrowed("must be a well-made multipart form"));
const TOO_MANY: Flaw = (400, Cow::Borrowed("may have at most 1,000 parts"));
const TOO_LONG: Flaw = (400, Cow::Borrowed("may have at most 1 MiB in the fields that rules read"));
const MOST_PARTS: usize = 1000;
const MOST_TEXT_BYTES: usize = 1024 * 1024;
/// The parser copies what it is given, so it gets this much at a time. A part's headers must fit in it.
const CHUNK_BYTES: usize = 16 * 1024;
const CHARSETS: [&str; 4] = ["utf-8", "utf8", "us-ascii", "iso-8859-1"];

/// A field's name and its text. One that is no text matters only to a rule that reads it.
pub(super) type Part = (String, Result<String, Flaw>);

/// The parts whose names are wanted. Origins differ on what makes a part a file, so that is not asked.
pub(super) fn parts(
    body: &[u8],
    content_type: &str,
    is_wanted: &dyn Fn(&str) -> bool,
) -> Result<Vec<Part>, Flaw> {
    let boundary = boundary(content_type)?;
    let mut left = count_parts(body, &boundary)?;
    let needs_more = AtomicBool::new(true);
    let mut chunks = body.chunks(CHUNK_BYTES).map(|chunk| Ok::<_, multer::Error>(chunk.to_vec()));
    let source = stream::poll_fn(|_| {
        if needs_more.swap(false, Relaxed) { Poll::Ready(chunks.next()) } else { Poll::Pending }
    });
    let mut form = Multipart::new(source, boundary);

    let mut parts = Vec::new();
    let mut room = MOST_TEXT_BYTES;
    while let Some(mut field) = finish(form.next_field(), &needs_more)? {
        left = left.checked_sub(1).ok_or(MALFORMED)?;
        let name = name_of(&field).ok_or(MALFORMED)?;
        let is_kept = is_wanted(&name);
        let mut bytes = Vec::new();
        while let Some(chunk) = finish(field.chunk(), &needs_more)? {
            if is_kept && bytes.len() <= room {
                bytes.extend_from_slice(&chunk);
            }
        }
        if is_kept {
            let text = text_of(&field, &bytes, room);
            room = room.saturating_sub(text.as_ref().map_or(0, String::len));
            parts.push((name, text));
        }
    }
    if left == 0 { Ok(parts) } else { Err(MALFORMED) }
}

/// Takes the parser through one step, which may need the next chunk and the news that it was the last.
fn finish<T>(
    step: impl Future<Output = multer::Result<T>>,
    needs_more: &AtomicBool,
) -> Result<T, Flaw> {
    let mut step = pin!(step);
    for _ in 0..3 {
        match step.as_mut().now_or_never() {
            Some(result) => return result.map_err(|_| MALFORMED),
            None => needs_more.store(true, Relaxed),
        }
    }
    Err(MALFORMED)
}

/// Each value of a parameter, under any spelling of its name. This does not heed quotes, since some parsers do not.
fn values_of<'a>(name: &'a str, header: &'a str) -> impl Iterator<Item = &'a str> {
    let parameters = header.split(';').skip(1).filter_map(|parameter| parameter.split_once('='));
    let is_it = |(known, _): &(&str, &str)| {
        known.split('*').next().is_some_and(|known| known.trim().eq_ignore_ascii_case(name))
    };
    parameters.filter(is_it).map(|(_, value)| value.trim())
}

fn unquoted(value: &str) -> &str {
    value.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(value)
}

fn boundary(content_type: &str) -> Result<String, Flaw> {
    let lowered = content_type.to_ascii_lowercase();
    if !lowered.starts_with("multipart/form-data") || !has_usual_charset(content_type) {
        return Err(NOT_TEXT);
    }
    let values: Vec<&str> = values_of("boundary", content_type).map(unquoted).collect();
    let is_plain = |it: &str| !it.is_empty() && !it.contains([',', '\\', '"']) && it.trim() == it;
    let is_named_once = lowered.matches("boundary=").count() == 1
        && lowered.split(';').any(|parameter| parameter.trim_start().starts_with("boundary="));
    match values[..] {
        [only] if is_plain(only) && is_named_once => Ok(only.to_owned()),
        _ => Err(MALFORMED),
    }
}

/// Django starts a part wherever the boundary stands, and reads one before the first and after the last.
fn count_parts(body: &[u8], boundary: &str) -> Result<usize, Flaw> {
    let delimiter = format!("--{boundary}");
    let body = body.trim_ascii();
    let is_closed = body.strip_suffix(b"--").is_some_and(|it| it.ends_with(delimiter.as_bytes()));
    if !body.starts_with(delimiter.as_bytes()) || !is_closed {
        return Err(MALFORMED);
    }
    match memchr::memmem::find_iter(body, &delimiter).count().saturating_sub(1) {
        parts @ ..=MOST_PARTS => Ok(parts),
        _ => Err(TOO_MANY),
    }
}

/// `None` unless the part has one name, which comes first. Of what parsers make of odd marks in it, this is the
/// shortest.
fn name_of(field: &Field) -> Option<String> {
    let mut dispositions = field.headers().get_all("content-disposition").iter();
    let disposition = String::from_utf8_lossy(dispositions.next()?.as_bytes());
    let (kind, parameters) = disposition.split_once(';')?;
    let name = field.name()?;
    let is_plain = kind.eq_ignore_ascii_case("form-data")
        && parameters.trim_start().starts_with("name=")
        && values_of("name", &disposition).count() == 1
        && (!name.is_empty() || values_of("name", &disposition).all(|it| unquoted(it).is_empty()))
        && dispositions.next().is_none();
    let shortest = name.split(';').next()?.trim_matches(['\'', '"']).replace('\\', "");
    is_plain.then_some(shortest)
}

fn text_of(field: &Field, bytes: &[u8], room: usize) -> Result<String, Flaw> {
    let values = |name| field.headers().get_all(name).iter().map(|value| value.to_str());
    let is_unencoded =
        |coding: &str| ["7bit", "8bit", "binary"].iter().any(|it| it.eq_ignore_ascii_case(coding));
    let is_text = values("content-transfer-encoding").all(|it| it.is_ok_and(is_unencoded))
        && values("content-type").all(|kind| kind.is_ok_and(has_usual_charset))
        && !bytes.contains(&0);
    match bytes {
        _ if !is_text => Err(NOT_TEXT),
        _ if bytes.len() > room => Err(TOO_LONG),
        _ => Ok(String::from_utf8_lossy(bytes).into_owned()),
    }
}

fn has_usual_charset(content_type: &str) -> bool {
    let is_usual = |name: &str| CHARSETS.iter().any(|it| it.eq_ignore_ascii_case(unquoted(name)));
    values_of("charset", content_type).all(is_usual)
}
