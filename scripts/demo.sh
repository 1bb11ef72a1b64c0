#!/usr/bin/env bash
# Usage: scripts/demo.sh [FOLDER]
# Translates a few dozen sentences with t5-small, by stock beam search and by each of our searches.
# The model and the data go to FOLDER (default: runs/demo). PYTHON names your own environment.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
show_help_if_asked "$@"
[[ $# -le 1 ]] || fail "demo.sh takes one folder at most"

# shellcheck disable=SC2119  # no extras
use_python
exec "$PYTHON" -m nucleus_scripts.demo "${1:-$ROOT/runs/demo}"
