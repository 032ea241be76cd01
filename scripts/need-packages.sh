#!/bin/sh
# Installs those of the named Debian packages that are missing. Elsewhere it prints the list.
set -eu

if ! command -v cargo >/dev/null; then
    echo "error: cargo is missing; install Rust 1.88 or later from https://rustup.rs" >&2
    exit 2
fi
if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "note: this is not Debian; make sure that you have the equivalents of: $*" >&2
    exit 0
fi

for package; do
    shift
    # shellcheck disable=SC2016 # the variable is dpkg's
    status=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) || true
    [ "$status" = installed ] || set -- "$@" "$package"
done
[ $# -gt 0 ] || exit 0

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

echo "installing $*" >&2
# One broken third-party source fails the update, and need not stop the install.
as_root apt-get update -qq || true
if ! as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"; then
    echo "error: cannot install packages; as root, run: apt-get install $*" >&2
    exit 2
fi
