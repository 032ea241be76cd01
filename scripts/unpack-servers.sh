#!/bin/sh
# Unpacks Debian's HAProxy and nginx under target/servers, for the tests and the benchmarks.
# Installing them would start their services.
set -eu
cd "$(dirname "$0")/.."

wanted="haproxy nginx libnginx-mod-stream libnss-wrapper"
[ "$(cat target/servers/packages 2>/dev/null)" != "$wanted" ] || exit 0
if ! command -v apt-get >/dev/null; then
    echo "note: this is not Debian, so the tests that need these will fail: $wanted" >&2
    exit 0
fi

mkdir -p target
work=$(mktemp -d "$PWD/target/servers.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

# Lists of our own need no root, and are never stale.
mkdir -p lists/partial cache root
apt() {
    apt-get -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache" \
        -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" "$@"
}
echo "unpacking $wanted" >&2
# One broken third-party source fails the update, and need not stop the download.
apt update -qq || true
# shellcheck disable=SC2086 # these are lists of words
{
    missing=$(apt install --simulate --no-install-recommends $wanted | awk '$1 == "Inst" { print $2 }')
    apt download -qq $wanted $missing
}
for package in *.deb; do
    dpkg -x "$package" root
done

libraries=$(cd root && dirname usr/lib/*/libnss_wrapper.so)
for program in haproxy nginx; do
    cat >"root/$program" <<END
#!/bin/sh
here=\$(dirname "\$0")
LD_LIBRARY_PATH="\${LD_LIBRARY_PATH:+\$LD_LIBRARY_PATH:}\$here/$libraries" exec "\$here/usr/sbin/$program" "\$@"
END
    chmod +x "root/$program"
done
ln -s "$libraries/libnss_wrapper.so" usr/lib/nginx/modules/ngx_stream_module.so root/
echo "$wanted" >root/packages
rm -rf ../servers
mv root ../servers
