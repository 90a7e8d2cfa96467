#!/bin/sh
# Serves the same frames natively and on an emulated Cortex-A72 (the Raspberry Pi 4's core), and compares the messages.
#
#   tests/gateway/aarch64.sh [MODEL.bfm...]
#
# It needs Debian, qemu-user-static and the project's .venv or $PYTHON, but not root. Debian 13's arm64 Python and the
# aarch64 wheels are unpacked once into $AARCH64_ROOT. Nearly all the time goes into compiling the kernels.
set -eu

project=$(cd "$(dirname "$0")/../.." && pwd)
python=${PYTHON:-$project/.venv/bin/python}
answers=$project/tests/gateway/answers.py
root=${AARCH64_ROOT:-$project/.venv/aarch64}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

emulated() {
    qemu-aarch64-static -cpu cortex-a72 -L "$root" "$root/usr/bin/python3" "$@"
}

if [ ! -d "$root/wheels" ]; then
    "$project/scripts/unpack-debian" "$root" arm64 python3 libstdc++6
    "$python" -m uv pip install --quiet --only-binary :all: --constraint "$project/constraints.txt" \
        --python "$python" --python-platform aarch64-manylinux_2_28 --target "$root/wheels" \
        --python-version "$(emulated -c 'import platform; print(platform.python_version())')" \
        lazy-loader numba msgpack orjson paho-mqtt
fi

mkdir "$work/models"
PYTHONPATH=$project/tests${PYTHONPATH:+:$PYTHONPATH} "$python" "$answers" write "$work/models" "$@"
"$python" "$answers" serve "$work/models" >"$work/native"
export PYTHONPATH="$project:$root/wheels" NUMBA_CACHE_DIR="$work/kernels"
emulated "$answers" cover "$work/models" >"$work/emulated"
diff "$work/native" "$work/emulated"
echo "All $(wc -l <"$work/native") messages are the same."
