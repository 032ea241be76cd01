#!/bin/sh
# Puts conda-forge's stock OpenSSL 3.5 under target/peer-openssl, so that nginx and HAProxy can be
# measured with ML-DSA.
set -eu
cd "$(dirname "$0")/.."

package=openssl-3.5.9-h781a0a9_0
sha256=2f46a2753a354bd3d5bcda405623f0b3b51e67ed9f3c2f13aa3bc1fa78bc19bb

if [ "$(uname -sm)" != "Linux x86_64" ]; then
    echo "note: nginx and HAProxy will be left out of the peers table on this system" >&2
    exit 0
fi
[ "$(cat target/peer-openssl/sha256 2>/dev/null)" != $sha256 ] || exit 0
scripts/need-packages.sh unzip zstd
mkdir -p target
work=$(mktemp -d "$PWD/target/peer-openssl.XXXXXX")
trap 'rm -rf "$work"' EXIT

scripts/download.sh https://conda.anaconda.org/conda-forge/linux-64/$package.conda $sha256 \
    "$work/package" "the peers table needs it"
unzip -q "$work/package" -d "$work"
tar -x -f "$work/pkg-$package.tar.zst" -C "$work" lib/libssl.so.3 lib/libcrypto.so.3
echo $sha256 >"$work/lib/sha256"
rm -rf target/peer-openssl
mv "$work/lib" target/peer-openssl
