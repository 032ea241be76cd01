#!/bin/sh
# Runs each fuzz target for SECONDS.
set -eu
seconds=${1:?usage: fuzz.sh SECONDS}
cd "$(dirname "$0")/.."

export PATH="$PWD/target/tools/bin:$PATH"
command -v cargo-fuzz >/dev/null || cargo install --locked --root target/tools cargo-fuzz

# Well-formed inputs to start from, which a fuzzer would not find by itself.
mkdir -p fuzz/corpus/key_file
for scheme in ecdsa-p256 ed25519 rsa-2048 ml-dsa-44 falcon-512; do
    keys=$(mktemp -d)
    cargo run --locked -q -p bsign_cli -- keygen --scheme $scheme --name localhost --out "$keys"
    cat "$keys/key.pem" "$keys/cert.pem" >"fuzz/corpus/key_file/$scheme"
    rm -r "$keys"
done

export RUSTC_BOOTSTRAP=1
for target in $(cargo fuzz list); do
    cargo fuzz run "$target" -- -max_total_time="$seconds" -timeout=20 -verbosity=0 -print_final_stats=1
done
