#!/bin/sh
# Puts Intel's crypto_mb under target/crypto_mb, from the package that Intel publishes on PyPI.
set -eu
cd "$(dirname "$0")/.."

version=2026.2.0
sha256=b4b952a9435f7aab3d1684822f644d586ce5f6bda874e4bfb8c008ee674ca5c5
url=https://files.pythonhosted.org/packages/06/20/0eca5d16479929b13caa9ec92821b677f4969ad52cc157e7b74b687e1b3c
url=$url/ipp_crypto_static-$version-py2.py3-none-manylinux_2_28_x86_64.whl

[ "$(cat target/crypto_mb/sha256 2>/dev/null)" != $sha256 ] || exit 0
scripts/need-packages.sh binutils unzip
mkdir -p target
work=$(mktemp -d "$PWD/target/crypto_mb.XXXXXX")
trap 'rm -rf "$work"' EXIT

scripts/download.sh $url $sha256 "$work/wheel" "to build without it, give make CRYPTO_MB=no"
unzip -q -j "$work/wheel" '*/libcrypto_mb.a' '*/LICENSE.txt' -d "$work/out"
# Only functions that we never call use these. Made weak, they need no libcrypto to link.
objcopy -W BN_bin2bn -W BN_bn2lebinpad -W BN_is_word -W BN_num_bits -W ECDSA_SIG_get0 \
    "$work/out/libcrypto_mb.a"
echo $sha256 >"$work/out/sha256"
rm -rf target/crypto_mb
mv "$work/out" target/crypto_mb
