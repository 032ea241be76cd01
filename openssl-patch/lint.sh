#!/bin/sh
# Checks the C files that the series adds, with upstream's strict warnings and clang-tidy.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$(dirname "$0")/series.sh" unpack "$scratch/openssl"
cd "$scratch/openssl"

./config --strict-warnings no-shared no-tests >/dev/null
make -s build_generated
for file in $(git diff --name-only --diff-filter=A upstream HEAD -- '*.c'); do
    make -s "${file%.c}.o"
    # The two that are off ask for C11's Annex K, and for other parameter orders than OpenSSL's.
    clang-tidy --quiet --warnings-as-errors='*' "$file" \
        --checks='clang-analyzer-*,bugprone-*,-*.DeprecatedOrUnsafeBufferHandling,-*-swappable-parameters' \
        -- -I. -Iinclude
done
