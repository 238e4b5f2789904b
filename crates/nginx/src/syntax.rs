//! nginx's configuration language: directives, blocks and `include`.

use crate::dump::{Dump, plain};
use anyhow::{Context, bail, ensure};
use std::path::{Path, PathBuf};
use std::{fmt, io::Read, iter::Peekable, rc::Rc, str::Chars};

/// Over all files, counting each as often as it is included.
const MOST_BYTES: usize = 16 * 1024 * 1024;
const MOST_FILES: usize = 10_000;
const TOO_LARGE: &str = "a configuration may be at most 16 MiB in 10000 files";
/// Blocks and includes together.
const DEEPEST: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Place {
    pub file: String,
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

#[derive(Debug)]
pub struct Directive {
    pub name: String,
    pub args: Vec<String>,
    pub block: Vec<Directive>,
    file: Rc<str>,
    line: usize,
}

impl Directive {
    pub fn place(&self) -> Place {
        Place { file: self.file.to_string(), line: self.line }
    }

    pub fn arg(&self, at: usize) -> &str {
        self.args.get(at).map_or("", String::as_str)
    }

    /// The value of an argument such as `zone=VALUE`.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.args.iter().find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn children<'a>(&'a self, name: &'a str) -> impl DoubleEndedIterator<Item = &'a Self> {
        self.block.iter().filter(move |child| child.name == name)
    }

    /// This directive, and what is inside it if it is an `if`.
    pub fn and_conditional(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.block.iter().filter(|_| self.name == "if"))
    }

    /// Whether this is a `rewrite` that answers with a redirect.
    pub fn is_redirect(&self) -> bool {
        let is_absolute =
            ["http://", "https://", "$scheme"].iter().any(|it| self.arg(1).starts_with(it));
        self.name == "rewrite" && (is_absolute || matches!(self.arg(2), "redirect" | "permanent"))
    }

    /// This directive and all that are inside it.
    pub fn walk(&self) -> Box<dyn Iterator<Item = &Self> + '_> {
        Box::new([self].into_iter().chain(self.block.iter().flat_map(Self::walk)))
    }
}

#[derive(Default)]
pub struct Loader {
    /// What relative includes start from. With none, no file is opened.
    prefix: Option<PathBuf>,
    open: Vec<PathBuf>,
    bytes: usize,
    files: usize,
    /// Includes that could not be read, and why.
    pub unread: Vec<(Place, String)>,
    /// Includes whose pattern matches no file.
    pub empty: Vec<(Place, String)>,
    /// Stands in for the disk.
    dump: Option<Dump>,
}

enum Token {
    Word(String),
    Mark(char),
}

struct Lexer<'a> {
    chars: Peekable<Chars<'a>>,
    file: Rc<str>,
    line: usize,
}

impl Lexer<'_> {
    fn next_if(&mut self, wanted: impl FnOnce(&char) -> bool) -> Option<char> {
        let next = self.chars.next_if(wanted)?;
        if next == '\n' {
            self.line += 1;
        }
        Some(next)
    }

    /// A quote opens, and `#` or `}` counts, only at the start of a word.
    fn token(&mut self) -> anyhow::Result<Option<Token>> {
        loop {
            if self.next_if(|&c| c == '#').is_some() {
                while self.next_if(|&c| c != '\n').is_some() {}
            } else if self.next_if(|c| c.is_whitespace()).is_none() {
                break;
            }
        }
        if let Some(mark) = self.next_if(|c| ";{}".contains(*c)) {
            return Ok(Some(Token::Mark(mark)));
        }
        let quote = self.next_if(|c| "\"'".contains(*c));
        let start = self.line;
        let mut word = String::new();
        let goes_on = |c: char, word: &str| match quote {
            Some(quote) => c != quote,
            None => !c.is_whitespace() && c != ';' && (c != '{' || word.ends_with('$')),
        };
        while let Some(c) = self.next_if(|&c| goes_on(c, &word)) {
            match if c == '\\' { self.next_if(|_| true) } else { None } {
                Some(escaped @ ('"' | '\'' | '\\')) => word.push(escaped),
                other => word.extend([c].into_iter().chain(other)),
            }
        }
        ensure!(
            quote.is_none() || self.next_if(|_| true).is_some(),
            "{}:{start}: this quote is never closed",
            self.file
        );
        Ok((quote.is_some() || !word.is_empty()).then_some(Token::Word(word)))
    }

    /// Lua is not nginx's language, so only its braces, strings and comments are followed.
    fn skip_lua(&mut self) {
        let mut depth = 1;
        while let Some(c) = self.next_if(|_| depth > 0) {
            match c {
                '{' => depth += 1,
                '}' => depth -= 1,
                '-' if self.next_if(|&next| next == '-').is_some() => {
                    while self.next_if(|&c| c != '\n').is_some() {}
                }
                '"' | '\'' => {
                    while let Some(inside) =
                        self.next_if(|&next| next != '\n').filter(|&inside| inside != c)
                    {
                        self.next_if(|_| inside == '\\');
                    }
                }
                _ => {}
            }
        }
    }
}

impl Loader {
    /// The whole configuration, as the block of one directive.
    pub fn load(&mut self, path: &Path, prefix: Option<&Path>) -> anyhow::Result<Directive> {
        let text = self.read(path).with_context(|| path.display().to_string())?;
        ensure!(text.len() <= MOST_BYTES, "{}: {TOO_LARGE}", path.display());
        let dump = Dump::read(&text);
        let (path, text) = match dump.as_ref().and_then(|dump| dump.0.first()) {
            Some(main) => main.clone(),
            None => (path.to_owned(), text),
        };
        self.dump = dump;
        self.prefix = prefix.or(path.parent()).map(Path::to_owned);
        Ok(root(self.file(&path, &text, 0)?))
    }

    pub fn parse(&mut self, name: &str, text: &str) -> anyhow::Result<Directive> {
        self.text(name, text, 0).map(root)
    }

    /// The text of a file, or as much as shows that there is no room for it.
    fn read(&self, path: &Path) -> std::io::Result<String> {
        if let Some(dump) = &self.dump {
            let text =
                dump.text_of(path).ok_or_else(|| std::io::Error::other("it is not in the dump"))?;
            return Ok(text.to_owned());
        }
        let mut bytes = Vec::new();
        std::fs::File::open(path)?
            .take((MOST_BYTES - self.bytes) as u64 + 1)
            .read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// What tells that two paths are one file.
    fn identity(&self, path: &Path) -> PathBuf {
        let on_disk = self.dump.is_none().then(|| path.canonicalize().ok());
        on_disk.flatten().unwrap_or_else(|| plain(path))
    }

    fn file(&mut self, path: &Path, text: &str, depth: usize) -> anyhow::Result<Vec<Directive>> {
        let name = path.display().to_string();
        self.bytes += text.len();
        self.files += 1;
        ensure!(self.bytes <= MOST_BYTES && self.files <= MOST_FILES, "{name}: {TOO_LARGE}");
        ensure!(!text.contains('\0'), "{name}: the file is not UTF-8 text; save it as UTF-8");
        self.open.push(self.identity(path));
        let directives = self.text(&name, text, depth);
        self.open.pop();
        directives
    }

    fn text(&mut self, name: &str, text: &str, depth: usize) -> anyhow::Result<Vec<Directive>> {
        self.block(
            &mut Lexer {
                chars: text.trim_start_matches('\u{feff}').chars().peekable(),
                file: name.into(),
                line: 1,
            },
            None,
            depth,
        )
    }

    fn block(
        &mut self,
        lexer: &mut Lexer,
        opened_at: Option<usize>,
        depth: usize,
    ) -> anyhow::Result<Vec<Directive>> {
        let file = lexer.file.clone();
        ensure!(
            depth <= DEEPEST,
            "{file}:{}: blocks and includes nest more than {DEEPEST} deep",
            lexer.line
        );
        let mut block = Vec::new();
        let mut words = Vec::new();
        let mut line = 0;
        loop {
            match (lexer.token()?, words.is_empty(), opened_at) {
                (Some(Token::Word(word)), is_first, _) => {
                    line = if is_first { lexer.line } else { line };
                    words.push(word);
                }
                (Some(Token::Mark(mark @ (';' | '{'))), false, _) => {
                    let mut directive = Directive {
                        name: words.remove(0),
                        args: std::mem::take(&mut words),
                        block: Vec::new(),
                        file: file.clone(),
                        line,
                    };
                    match mark {
                        '{' if directive.name.ends_with("_by_lua_block") => lexer.skip_lua(),
                        '{' => directive.block = self.block(lexer, Some(line), depth + 1)?,
                        _ if directive.name == "include" => {
                            block.extend(self.include(&directive, depth + 1)?)
                        }
                        _ => {}
                    }
                    block.extend(Some(directive).filter(|directive| directive.name != "include"));
                }
                (_, false, _) => {
                    bail!("{file}:{line}: `{}` does not end in a semicolon", words.remove(0))
                }
                (Some(Token::Mark('}')), _, Some(_)) | (None, _, None) => return Ok(block),
                (Some(Token::Mark(mark)), ..) => {
                    bail!("{file}:{}: unexpected `{mark}`", lexer.line)
                }
                (None, _, Some(start)) => bail!("{file}:{start}: this block is never closed"),
            }
        }
    }

    fn include(&mut self, directive: &Directive, depth: usize) -> anyhow::Result<Vec<Directive>> {
        let (Some(prefix), pattern, place) =
            (self.prefix.clone(), directive.arg(0), directive.place())
        else {
            return Ok(Vec::new());
        };
        let paths = if pattern.contains(['*', '?', '[']) {
            self.matching(&prefix, pattern).with_context(|| place.to_string())?
        } else {
            vec![prefix.join(pattern)]
        };
        // A dump has every file that nginx found. On a disk, they may not have been copied along.
        if paths.is_empty() && self.dump.is_none() {
            if prefix.join(pattern).parent().is_some_and(Path::exists) {
                self.empty.push((place.clone(), pattern.to_owned()));
            } else {
                let why = format!("the folder of `{pattern}` does not exist here");
                self.unread.push((place.clone(), why));
            }
        }
        let mut included = Vec::new();
        for path in paths {
            let name = path.display();
            let is_open = self.open.contains(&self.identity(&path));
            ensure!(!is_open, "{place}: include loop: {name} includes itself");
            // Opening a pipe could block for ever.
            match (self.dump.is_some() || path.is_file()).then(|| self.read(&path)) {
                Some(Ok(text)) => included.extend(self.file(&path, &text, depth)?),
                Some(Err(error)) => self.unread.push((place.clone(), format!("{name}: {error}"))),
                None => self.unread.push((place.clone(), format!("{name} is not a file here"))),
            }
        }
        Ok(included)
    }

    fn matching(&self, prefix: &Path, pattern: &str) -> anyhow::Result<Vec<PathBuf>> {
        let whole = Path::new(&glob::Pattern::escape(&prefix.to_string_lossy())).join(pattern);
        let whole = whole.to_string_lossy().replace("**", "*");
        let options = glob::MatchOptions {
            require_literal_leading_dot: true,
            require_literal_separator: true,
            case_sensitive: true,
        };
        Ok(match &self.dump {
            Some(dump) => {
                let pattern = glob::Pattern::new(&plain(Path::new(&whole)).to_string_lossy())?;
                dump.matching(&pattern, options)
            }
            None => glob::glob_with(&whole, options)?
                .filter_map(Result::ok)
                .take(MOST_FILES + 1)
                .collect(),
        })
    }
}

fn root(block: Vec<Directive>) -> Directive {
    Directive { name: String::new(), args: Vec::new(), block, file: "".into(), line: 0 }
}
