//! Links crypto_mb, if the feature asks for it.

use std::env;
use std::path::{Path, PathBuf};

fn main() {
    println!("cargo::rerun-if-env-changed=CRYPTO_MB_DIR");
    if env::var_os("CARGO_FEATURE_CRYPTO_MB").is_none() {
        return;
    }
    let fetched = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/crypto_mb");
    let directory = env::var_os("CRYPTO_MB_DIR").map_or(fetched, PathBuf::from);
    let library = directory.join("libcrypto_mb.a");
    assert!(library.exists(), "{} is missing; run scripts/fetch-crypto-mb.sh", library.display());
    println!("cargo::rerun-if-changed={}", library.display());
    println!("cargo::rustc-link-search=native={}", directory.display());
    println!("cargo::rustc-link-lib=static=crypto_mb");
}
