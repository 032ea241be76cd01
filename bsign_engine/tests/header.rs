//! The committed C header is the one that the source gives.

use std::path::Path;

#[test]
fn header_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let bindings = cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap())
        .with_src(root.join("src/ffi/mod.rs"))
        .generate()
        .unwrap();
    let header = root.join("include/bsign.h");
    if std::env::var_os("UPDATE_HEADER").is_some() {
        bindings.write_to_file(&header);
    }

    let mut generated = Vec::new();
    bindings.write(&mut generated);
    assert!(generated == std::fs::read(header).unwrap(), "bsign.h is stale; run `make header`");
}
