#!/bin/sh
# Turns the patch series into a git repository to work in, and back.
#   series.sh unpack DIR    upstream's source in a new DIR, with a commit for each patch
#   series.sh save DIR      rewrites the patches from the commits in DIR
set -eu
usage="usage: series.sh unpack|save DIR"
action=${1:?$usage}
tree=${2:?$usage}
here=$(cd "$(dirname "$0")" && pwd)

in_tree() {
    git -C "$tree" -c user.name=bsign -c user.email=bsign@invalid -c commit.gpgsign=false "$@"
}

unpack() {
    manifest=$(cargo metadata --locked --format-version 1 --manifest-path "$here/../Cargo.toml" |
        grep -o '"[^"]*/openssl-src-111[^"]*/Cargo.toml"' | tr -d '"')
    mkdir "$tree"
    cp -R "$(dirname "$manifest")/openssl/." "$tree"
    in_tree init -q
    in_tree add -Af
    in_tree commit -qm upstream
    in_tree tag upstream
    for patch in "$here"/1.1.1/*.patch; do
        in_tree apply --index "$patch"
        sed '1s/^Subject: //; /^---$/,$d' "$patch" | in_tree commit -qF -
    done
    cp "$here/../bsign_engine/include/bsign.h" "$tree/include/openssl/"
    echo /include/openssl/bsign.h >>"$tree/.git/info/exclude"
}

save() {
    # shellcheck disable=SC2046 # one word for each commit
    set -- $(in_tree rev-list --reverse upstream..HEAD)
    if [ $# -ne "$(find "$here/1.1.1" -name '*.patch' | wc -l)" ]; then
        echo "error: $tree must have one commit for each file in $here/1.1.1" >&2
        exit 2
    fi
    for patch in "$here"/1.1.1/*.patch; do
        {
            in_tree log -1 --format='Subject: %s%n%n%b---' "$1"
            in_tree diff --stat=78 "$1^" "$1"
            echo
            in_tree diff --no-ext-diff "$1^" "$1" | grep -v '^index '
        } >"$patch.new"
        mv "$patch.new" "$patch"
        shift
    done
}

case $action in
unpack) unpack ;;
save) save ;;
*) echo "$usage" >&2 && exit 2 ;;
esac
