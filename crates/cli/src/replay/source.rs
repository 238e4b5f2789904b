//! Reads logs, and hands their requests on in order of time, in bounded memory.

use super::formats::Parser;
use super::line::{Logged, Skip, Stamp};
use anyhow::Context;
use bstr::ByteSlice;
use indicatif::{ProgressBar, ProgressStyle};
use rltbe_limiter::Time;
use serde::Serialize;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

const LONGEST_LINE: usize = 256 * 1024;
/// How much of the log is held to be sorted: a few hundred thousand lines.
const WINDOW_BYTES: usize = 48 * 1024 * 1024;
const BUFFER: usize = 256 * 1024;
const GZIP: [u8; 2] = [0x1f, 0x8b];

#[derive(Default, Serialize)]
pub struct Summary {
    pub lines: u64,
    pub replayed: u64,
    /// Lines that came after a later one, and were put in their place.
    pub reordered: u64,
    pub whole_seconds: bool,
    pub skipped: Vec<Skipped>,
    /// Logs that ended in an error, such as a gzip file that was cut short.
    pub cut_short: Vec<String>,
}

#[derive(Serialize)]
pub struct Skipped {
    pub why: &'static str,
    pub lines: u64,
    pub first: String,
}

/// The requests of one second.
#[derive(Default)]
pub struct Second {
    text: String,
    /// Where each request's text starts and ends.
    requests: Vec<(Stamp, u32, u32)>,
}

pub struct Source<F> {
    summary: Summary,
    parser: Parser,
    waiting: BTreeMap<i64, Second>,
    held: usize,
    /// The last second handed on, and the latest time read.
    played: i64,
    latest: i64,
    play: F,
}

fn describe(skip: Skip) -> &'static str {
    match skip {
        Skip::Unrecognised => "not in a known format",
        Skip::NoTime => "no readable time",
        Skip::NoRequest => "no method and path",
        Skip::TooLong => "longer than 256 KiB",
        Skip::BareReturn => "a carriage return inside the line; lines must end in LF or CRLF",
        Skip::Subrequest => "a Worker's own subrequest, which no client sent",
        Skip::OutOfOrder => "too far out of order; give the oldest log first",
    }
}

/// Reads a line, or all the lines of an object that `wrangler tail` has indented. Returns how many.
fn next_record(input: &mut impl BufRead, record: &mut Vec<u8>) -> std::io::Result<u64> {
    let mut read_line = |record: &mut Vec<u8>| {
        input.take((LONGEST_LINE - record.len()) as u64).read_until(b'\n', record)
    };
    let mut lines = 1;
    read_line(record)?;
    if record.len() < 8 && record.trim_start_with(|c| c == '\u{feff}').trim_ascii_end() == b"{" {
        while let start = record.len()
            && read_line(record)? > 0
        {
            lines += 1;
            if record.get(start) == Some(&b'}') {
                break;
            }
        }
    }
    Ok(lines)
}

impl Second {
    pub fn requests(&self) -> impl Iterator<Item = (Logged<'_>, Stamp, Time)> {
        self.requests.iter().map(|&(stamp, start, end)| {
            let text = self.text.get(start as usize..end as usize).unwrap_or_default();
            (Logged::new(text), stamp, Time::from_millis(stamp.millis as f64))
        })
    }

    fn size(&self) -> usize {
        128 + self.text.capacity() + self.requests.capacity() * size_of::<(Stamp, u32, u32)>()
    }
}

impl<F: FnMut(Second)> Source<F> {
    pub fn new(play: F) -> Self {
        Self {
            summary: Summary::default(),
            parser: Parser::default(),
            waiting: BTreeMap::new(),
            held: 0,
            played: 0,
            latest: 0,
            play,
        }
    }

    /// `-` is standard input. The bar is drawn only on a terminal.
    pub fn read(&mut self, path: &Path) -> anyhow::Result<()> {
        let name = path.display().to_string();
        let (input, bar): (Box<dyn Read>, _) = if name == "-" {
            (
                Box::new(std::io::stdin()),
                ProgressBar::no_length().with_style(ProgressStyle::with_template(
                    "{spinner} {bytes}, {bytes_per_sec}",
                )?),
            )
        } else {
            let file = std::fs::File::open(path).with_context(|| name.clone())?;
            let bar = ProgressBar::new(file.metadata()?.len());
            (
                Box::new(file),
                bar.with_style(ProgressStyle::with_template(
                    "{wide_bar} {bytes} of {total_bytes}, {eta} left",
                )?),
            )
        };
        let mut input = BufReader::with_capacity(BUFFER, bar.wrap_read(input));
        let read = if input.fill_buf().with_context(|| name.clone())?.starts_with(&GZIP) {
            self.lines(
                &name,
                BufReader::with_capacity(BUFFER, flate2::bufread::MultiGzDecoder::new(input)),
            )
        } else {
            self.lines(&name, input)
        };
        bar.finish_and_clear();
        self.summary.cut_short.extend(read.err().map(|error| format!("{name}: {error}")));
        Ok(())
    }

    pub fn lines(&mut self, name: &str, mut input: impl BufRead) -> std::io::Result<()> {
        let mut record = Vec::new();
        let mut lines = 0;
        loop {
            let number = lines + 1;
            record.clear();
            lines += next_record(&mut input, &mut record)?;
            if record.is_empty() {
                break;
            }
            let taken = if record.len() >= LONGEST_LINE && !record.ends_with(b"\n") {
                input.skip_until(b'\n')?;
                Err(Skip::TooLong)
            } else {
                match record.to_str_lossy().trim_start_matches('\u{feff}').trim() {
                    text if text.is_empty() || self.parser.heading(text) => continue,
                    text => self.parser.parse(text).and_then(|stamp| self.hold(stamp)),
                }
            };
            self.summary.lines += 1;
            if let Err(why) = taken.map_err(describe) {
                match self.summary.skipped.iter_mut().find(|skipped| skipped.why == why) {
                    Some(skipped) => skipped.lines += 1,
                    None => self.summary.skipped.push(Skipped {
                        why,
                        lines: 1,
                        first: format!("{name}:{number}"),
                    }),
                }
            }
        }
        Ok(())
    }

    fn hold(&mut self, stamp: Stamp) -> Result<(), Skip> {
        if stamp.millis / 1000 < self.played {
            return Err(Skip::OutOfOrder);
        }
        self.summary.reordered += u64::from(stamp.millis < self.latest);
        self.summary.whole_seconds |= !stamp.has_fraction;
        self.latest = self.latest.max(stamp.millis);
        let second = self.waiting.entry(stamp.millis / 1000).or_default();
        let before = if second.requests.is_empty() { 0 } else { second.size() };
        let start = second.text.len() as u32;
        second.text.push_str(&self.parser.text);
        second.requests.push((stamp, start, second.text.len() as u32));
        self.held += second.size() - before;
        while self.held > WINDOW_BYTES && self.play_oldest() {}
        Ok(())
    }

    /// Requests logged to the whole second are spread evenly over it, in the order of their lines.
    fn play_oldest(&mut self) -> bool {
        let Some((at, mut second)) = self.waiting.pop_first() else { return false };
        self.played = at;
        self.held -= second.size();
        let count = second.requests.len();
        for (turn, (stamp, ..)) in
            second.requests.iter_mut().enumerate().filter(|(_, (stamp, ..))| !stamp.has_fraction)
        {
            stamp.millis += (turn * 1000 / count) as i64;
        }
        second.requests.sort_by_key(|(stamp, ..)| stamp.millis);
        (self.play)(second);
        self.summary.replayed += count as u64;
        true
    }

    pub fn finish(mut self) -> Summary {
        while self.play_oldest() {}
        self.summary
    }
}
