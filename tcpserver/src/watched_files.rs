//! Notices when certificate files change.
//!
//! It polls, and follows links each time. That sees every way of replacing a file, also the swap of
//! a link to a directory that Kubernetes uses, on any file system.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::config::Config;

/// Differs whenever any of the files does.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Fingerprint(Vec<Option<Version>>);

#[derive(Clone, PartialEq, Eq)]
struct Version {
    inode: (u64, u64),
    len: u64,
    changed: (i64, i64),
}

impl Fingerprint {
    pub(crate) fn of(config: &Config) -> Self {
        let version = |path: &PathBuf| {
            let file =
                fs::metadata(config.directory.join(path)).ok().filter(fs::Metadata::is_file)?;
            let changed = (file.ctime(), file.ctime_nsec());
            Some(Version { inode: (file.dev(), file.ino()), len: file.len(), changed })
        };
        Self(files(config).into_iter().map(version).collect())
    }
}

fn files(config: &Config) -> BTreeSet<&PathBuf> {
    let mut files = BTreeSet::new();
    for route in config.listeners.iter().flat_map(|listener| &listener.get_ref().routes) {
        let route = route.get_ref();
        files.extend(route.certificates.iter().flat_map(|pair| [&pair.cert, &pair.key]));
        files.extend(route.clients.iter().flat_map(|it| it.crls.iter().chain([&it.ca])));
    }
    for tls in config.pools.values().filter_map(|pool| pool.get_ref().tls.as_ref()) {
        files.extend(tls.certificate.iter().flat_map(|pair| [&pair.cert, &pair.key]));
        files.extend(tls.crls.iter().chain([&tls.ca]));
    }
    files
}
