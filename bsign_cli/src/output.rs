//! Writes files so that a reader sees all of one or none of it.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::failure::{Failure, Status};

pub const PRIVATE: u32 = 0o600;
/// The umask narrows it.
pub const PUBLIC: u32 = 0o666;

/// Replaces any file at `path`. It is not synced, since a batch can have millions and each can be
/// made again.
pub fn replace(path: &Path, contents: &[u8]) -> Result<(), Failure> {
    let written = stage(path, contents, PUBLIC).and_then(|file| Ok(file.persist(path)?));
    written.map(drop).map_err(|error| cannot_write(path, &error))
}

/// Fails if `path` exists.
pub fn create(path: &Path, contents: &[u8], mode: u32) -> Result<(), Failure> {
    let written = stage(path, contents, mode).and_then(|file| {
        file.as_file().sync_all()?;
        Ok(file.persist_noclobber(path)?)
    });
    written.map(drop).map_err(|error| cannot_write(path, &error))
}

/// Tells the user what was done. A closed pipe must not turn finished work into a panic.
pub fn say(line: std::fmt::Arguments<'_>) {
    let _ = writeln!(io::stdout(), "{line}");
}

fn stage(path: &Path, contents: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    let directory = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(directory)?;
    file.write_all(contents)?;
    Ok(file)
}

fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    Failure::in_file(Status::Failed, path, format_args!("cannot write it: {error}"))
}
