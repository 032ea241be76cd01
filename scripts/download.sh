#!/bin/sh
# Downloads URL to FILE, and fails unless it has the given hash.
set -eu
url=${1:?usage: download.sh URL SHA256 FILE HINT} sha256=$2 file=$3 hint=$4

"$(dirname "$0")/need-packages.sh" ca-certificates curl
if ! curl --fail --silent --show-error --location --retry 3 --output "$file" "$url"; then
    echo "error: cannot download $url; $hint" >&2
    exit 2
fi
echo "$sha256  $file" | sha256sum --check --quiet
