//! Finding the files, and parsing them.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::{fs, io};

use encoding_rs_io::DecodeReaderBytes;
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

use super::{Config, Place};

/// How many characters of a faulty line a message repeats.
const LONGEST_EXCERPT: usize = 80;

impl Config {
    /// Reads a file, or the `.yaml` and `.yml` files of a directory.
    pub fn read(path: &Path) -> Result<Self, String> {
        let unreadable = |path: &Path, error| format!("cannot read {}: {error}", path.display());
        let files = if path.is_dir() { yaml_files(path) } else { Ok(vec![path.to_owned()]) };
        let mut config = Self::default();
        for file in files.map_err(|error| unreadable(path, error))? {
            let yaml = read_text(&file).map_err(|error| unreadable(&file, error))?;
            config.parse(&file, &yaml)?;
        }
        Ok(config)
    }

    /// Adds the domain that `yaml`, the text of `file`, describes.
    pub fn parse(&mut self, file: &Path, yaml: &str) -> Result<(), String> {
        // One anchor for many rules is a fair way to write a plan. Other limits bound the expansion.
        let budget = serde_saphyr::budget! { enforce_alias_anchor_ratio: false };
        let options = serde_saphyr::options! { budget: budget, with_snippet: false };
        let parsed = serde_saphyr::from_str_with_options(yaml, options).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line().max(1));
            let text = yaml.lines().nth(line as usize - 1).unwrap_or_default().trim();
            let excerpt: String = text.chars().take(LONGEST_EXCERPT).collect();
            Place { file: file.into(), line }.says(format!("{} (at {excerpt:?})", explain(&error)))
        })?;
        self.add(file.into(), parsed)
    }
}

/// The parser's message, unless that speaks of the parser more than of the file.
fn explain(error: &Error) -> Cow<'_, str> {
    match error {
        Error::Eof { .. } => "the file is empty; it needs a `domain`".into(),
        Error::Unexpected { expected: "sequence start", .. } => {
            "expected a list, each item after `- `".into()
        }
        Error::Unexpected { expected: "mapping start", .. } => {
            "expected keys, each with a colon and a plain space before its value".into()
        }
        Error::UnknownAnchor { .. } => "no such anchor; quote a value that starts with `*`".into(),
        _ => UserMessageFormatter.format_message(error),
    }
}

/// UTF-8, or what its byte order mark says.
fn read_text(file: &Path) -> io::Result<String> {
    io::read_to_string(DecodeReaderBytes::new(fs::File::open(file)?))
}

/// Hidden files are left out: editors and Kubernetes keep their own copies in those.
fn yaml_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if !name.starts_with('.') && (name.ends_with(".yaml") || name.ends_with(".yml")) {
            files.push(entry.path());
        }
    }
    if files.is_empty() {
        return Err(io::Error::other("the directory has no .yaml or .yml file"));
    }
    files.sort();
    Ok(files)
}
