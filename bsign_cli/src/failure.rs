//! How a command fails: messages for standard error, and an exit status.

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use bsign_engine::{FileError, printable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    /// A check failed, or the run went wrong.
    Failed = 1,
    UnusableInput = 2,
}

#[derive(Debug)]
pub struct Failure {
    status: Status,
    lines: Vec<String>,
}

impl Failure {
    pub fn new(status: Status, cause: impl Display) -> Self {
        Self { status, lines: vec![format!("error: {cause}")] }
    }

    pub fn in_file(status: Status, path: &Path, cause: impl Display) -> Self {
        Self::new(status, format_args!("{}: {cause}", printable(path)))
    }

    pub fn unusable(path: &Path, cause: impl Display) -> Self {
        Self::in_file(Status::UnusableInput, path, cause)
    }

    pub fn hint(mut self, hint: impl Display) -> Self {
        self.lines.push(format!("hint: {hint}"));
        self
    }

    /// Keeps every failure, so that one run names all the files to mend.
    pub fn gather<T>(outcomes: Vec<Result<T, Self>>) -> Result<Vec<T>, Self> {
        let mut all = Self { status: Status::Failed, lines: Vec::new() };
        let mut keep = |failure: Self| {
            all.status = all.status.max(failure.status);
            all.lines.extend(failure.lines);
        };
        let values =
            outcomes.into_iter().filter_map(|outcome| outcome.map_err(&mut keep).ok()).collect();
        if all.lines.is_empty() { Ok(values) } else { Err(all) }
    }

    pub fn report(&self) -> ExitCode {
        self.lines.iter().for_each(|line| eprintln!("bsign: {line}"));
        (self.status as u8).into()
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        Self::new(Status::UnusableInput, error)
    }
}
