#!/usr/bin/env bash
# Sets up what is needed, then runs the tests on up to four cores. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
scripts/setup.sh test
# The fits free and allocate large arrays all the time. With these, glibc keeps the memory and saves the page faults.
export GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=1073741824
PATH="$PWD/.venv/bin:$PATH" exec .venv/bin/python -m pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder "$@"
