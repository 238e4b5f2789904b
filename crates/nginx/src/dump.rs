//! What `nginx -T` prints: each file of a configuration, after a line that names it.

use std::path::{Component, Path, PathBuf};

/// The files in the order that nginx read them, so the main one is first.
#[derive(Default)]
pub struct Dump(pub Vec<(PathBuf, String)>);

fn file_named_in(line: &str) -> Option<&str> {
    line.trim_end().strip_prefix("# configuration file ")?.strip_suffix(':')
}

/// nginx joins paths as text, so one may have `.` in it.
pub fn plain(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

impl Dump {
    /// `None` if the text is an ordinary file. A dump may start with what nginx wrote to standard error.
    pub fn read(text: &str) -> Option<Self> {
        let is_message = |line: &&str| {
            line.starts_with("nginx: ") || line.contains(" [warn] ") || line.trim().is_empty()
        };
        let mut files: Vec<(PathBuf, String)> = Vec::new();
        for line in text.trim_start_matches('\u{feff}').lines().skip_while(is_message) {
            match file_named_in(line) {
                Some(name) => files.push((plain(Path::new(name)), String::new())),
                None => files.last_mut()?.1.extend([line, "\n"]),
            }
        }
        (!files.is_empty()).then_some(Self(files))
    }

    pub fn text_of(&self, path: &Path) -> Option<&str> {
        let path = plain(path);
        self.0.iter().find(|(name, _)| *name == path).map(|(_, text)| &**text)
    }

    /// In order of name, as nginx includes them.
    pub fn matching(&self, pattern: &glob::Pattern, options: glob::MatchOptions) -> Vec<PathBuf> {
        let names = self.0.iter().map(|(name, _)| name);
        let mut found: Vec<PathBuf> =
            names.filter(|name| pattern.matches_path_with(name, options)).cloned().collect();
        found.sort();
        found
    }
}
