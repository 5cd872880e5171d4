#!/usr/bin/env bash
# Sets up what is needed, then runs the demo. Arguments go to `nsf demo`.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
"$root/scripts/setup.sh"
exec "$root/.venv/bin/nsf" demo "$@"
