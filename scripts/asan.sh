#!/bin/sh
# Runs the tests that cross the C boundary, with both sides built for AddressSanitizer.
set -eu
cd "$(dirname "$0")/.."

# Lets a stable compiler take -Z. Naming the target keeps the flags off the build scripts.
export RUSTC_BOOTSTRAP=1
export RUSTFLAGS=-Zsanitizer=address
export CFLAGS='-O1 -g -fsanitize=address -fno-omit-frame-pointer'
target=$(rustc --print host-tuple)

cargo test --locked --target "$target" --target-dir target/asan \
    -p bsign_engine -p bsign_openssl --test ffi --test tickets --test handshakes

# A build that dropped the flags would pass in silence.
nm target/asan/"$target"/debug/build/openssl-sys-*/out/patched/install/lib/libssl.a 2>/dev/null |
    grep -q __asan_report_load
