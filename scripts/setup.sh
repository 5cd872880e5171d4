#!/usr/bin/env bash
# Makes .venv in the checkout and installs the project into it, with the extras that are named, and with Blender's
# bpy package where there is one for this system. Safe to repeat. PYTHON chooses the interpreter.
#
#     scripts/setup.sh [EXTRA...]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

python=.venv/bin/python
# bpy links against the first nine; its Workbench and EEVEE engines need the next three, and the RealSense tests the last.
libraries=(libgl1 libsm6 libice6 libx11-6 libxext6 libxfixes3 libxi6 libxkbcommon0 libxrender1
    libegl1 libegl-mesa0 libgl1-mesa-dri libusb-1.0-0)

say() { echo "setup: $*" >&2; }

install() { "$python" -m pip install --disable-pip-version-check --prefer-binary "$@" >&2; }

install_system_packages() {
    if [[ $EUID == 0 ]] && command -v apt-get >/dev/null; then
        apt-get update -qq >&2 && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >&2
    else
        say "system packages are missing. On Debian or Ubuntu, run: sudo apt-get install $*"
        return 1
    fi
}

find_python() {
    # 3.11 and 3.13 come first, because bpy is built only for those.
    for candidate in ${PYTHON:+"$PYTHON"} python3.11 python3.13 python3 python3.12 python; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    say "Python 3.11 or later is needed. Install it, or set PYTHON to its path."
    return 1
}

if ! "$python" -c 'import pip' 2>/dev/null; then
    host=$(find_python)
    if ! "$host" -c 'import ensurepip' 2>/dev/null; then
        install_system_packages "$("$host" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')"
    fi
    say "making .venv with $("$host" --version)"
    "$host" -m venv --clear .venv
fi

if command -v dpkg-query >/dev/null; then
    missing=()
    for library in "${libraries[@]}"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$library" 2>/dev/null) == installed* ]] || missing+=("$library")
    done
    if ((${#missing[@]})); then
        install_system_packages "${missing[@]}" || say "Blender may not start without them."
    fi
fi

extras=$(IFS=,; echo "$*")
# The stamp lists what has been installed from this pyproject.toml, one name on each line.
stamp=.venv/installed-$({ echo "$PWD"; cat pyproject.toml; } | cksum | cut -d ' ' -f 1)
if [[ ! -e $stamp ]] || printf '%s\n' blender "$@" | grep -qvxFf "$stamp"; then
    # The release that the tests run on, unless a torch was put there by hand. On Linux it comes with CUDA.
    "$python" -m pip show --quiet torch 2>/dev/null || install torch==2.13.0 ||
        say "taking the newest torch that there is for this system instead."
    if ! install --editable ".[blender${extras:+,$extras}]"; then
        say "trying again without bpy."
        install --editable ".${extras:+[$extras]}"
    fi
    printf '%s\n' blender "$@" >>"$stamp"
fi
