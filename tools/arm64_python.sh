#!/usr/bin/env bash
# Unpacks Debian's arm64 Python and the aarch64 wheels of the tests' packages into a folder, and
# writes there a `python` that runs it under qemu. apt keeps its state there too, so the host's
# packages and architectures stay as they are, and root is not needed.
set -euo pipefail
rm -rf "${1:?usage: $0 FOLDER}"
mkdir -p "$1"/apt/{lists,archives}/partial
root=$(cd "$1" && pwd)

touch "$root/apt/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
    -o APT::Sandbox::User="$(id -un)" -o Dir::State="$root/apt" -o Dir::Cache="$root/apt"
    -o Dir::State::status="$root/apt/status")
"${apt[@]}" update || true # a source that is down matters only if the next line needs it
"${apt[@]}" install -y --download-only --no-install-recommends python3 libstdc++6
(cd "$root/apt/archives" && "${apt[@]}" download "$(echo python3.*-minimal_*.deb |
    sed 's/^/lib/; s/-minimal.*/-dev/')")
for package in "$root"/apt/archives/*.deb; do dpkg-deb -x "$package" "$root"; done
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"

version=$(readlink "$root/usr/bin/python3" | sed s/python//)
"${PYTHON:-python3}" -m pip install -q --target "$root/usr/lib/python3/dist-packages" \
    --python-version "$version" --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    numpy cffi safetensors tqdm hypothesis mpmath pytest pytest-xdist

# -0 makes this script sys.executable, so that subprocesses are emulated too. The CPU has NEON
# and no SVE, which is slow to emulate.
cat >"$root/python" <<SCRIPT
#!/bin/sh
export PYTHONHOME="$root/usr"
exec qemu-aarch64 -cpu cortex-a72 -L "$root" -0 "\$0" "$root/usr/bin/python3" "\$@"
SCRIPT
chmod +x "$root/python"
