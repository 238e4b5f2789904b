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
const TOO_MUCH: Flaw =
    (400, Cow::Borrowed("may have 1,000 parts, and 1 MiB in the fields that rules read"));
const MOST_PARTS: usize = 1000;
const MOST_TEXT_BYTES: usize = 1024 * 1024;
/// The parser copies what it is given, so it gets this much at a time. A part's headers must fit in it.
const CHUNK_BYTES: usize = 16 * 1024;
const CHARSETS: [&str; 4] = ["utf-8", "utf8", "us-ascii", "iso-8859-1"];

/// A field's name and its text.
pub(super) type Part = (String, String);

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
        let mut kept = is_wanted(&name).then(Vec::new);
        while let Some(chunk) = finish(field.chunk(), &needs_more)? {
            if let Some(kept) = &mut kept {
                room = room.checked_sub(chunk.len()).ok_or(TOO_MUCH)?;
                kept.extend_from_slice(&chunk);
            }
        }
        if let Some(bytes) = kept {
            if !is_plain_text(&field) || bytes.contains(&0) {
                return Err(NOT_TEXT);
            }
            parts.push((name, String::from_utf8_lossy(&bytes).into_owned()));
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

/// What follows each `;` in a header's value, in lower case.
fn parameters(value: &str) -> impl Iterator<Item = String> {
    value.split(';').skip(1).map(|parameter| parameter.trim().to_ascii_lowercase())
}

fn boundary(content_type: &str) -> Result<String, Flaw> {
    let boundary = multer::parse_boundary(content_type).map_err(|_| NOT_TEXT)?;
    if !has_usual_charset(content_type) {
        return Err(NOT_TEXT);
    }
    let is_given_once = parameters(content_type).filter(|it| it.starts_with("boundary")).count()
        == 1
        && content_type.to_ascii_lowercase().matches("boundary=").count() == 1;
    let is_plain = !boundary.contains([',', ';', '\\', '"']) && boundary.trim() == boundary;
    if is_given_once && is_plain { Ok(boundary) } else { Err(MALFORMED) }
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
        _ => Err(TOO_MUCH),
    }
}

/// `None` unless the part has one name, which comes first and needs no unescaping.
fn name_of(field: &Field) -> Option<String> {
    let mut dispositions = field.headers().get_all("content-disposition").iter();
    let disposition = String::from_utf8_lossy(dispositions.next()?.as_bytes());
    let name = field.name()?;
    let mut parameters = parameters(&disposition);
    let first = parameters.next()?;
    let is_plain = first.strip_prefix("name=")?.trim_matches('"') == name.to_ascii_lowercase()
        && !name.contains('\\')
        && !parameters.any(|it| it.starts_with("name"))
        && dispositions.next().is_none();
    // PHP also takes single quotes.
    is_plain.then(|| name.trim_matches('\'').to_owned())
}

fn is_plain_text(field: &Field) -> bool {
    let values = |name| field.headers().get_all(name).iter().map(|value| value.to_str());
    let is_unencoded =
        |coding: &str| ["7bit", "8bit", "binary"].iter().any(|it| it.eq_ignore_ascii_case(coding));
    values("content-transfer-encoding").all(|coding| coding.is_ok_and(is_unencoded))
        && values("content-type").all(|kind| kind.is_ok_and(has_usual_charset))
}

fn has_usual_charset(content_type: &str) -> bool {
    parameters(content_type).filter(|it| it.starts_with("charset")).all(|it| {
        it.strip_prefix("charset=").is_some_and(|name| CHARSETS.contains(&name.trim_matches('"')))
    })
}
