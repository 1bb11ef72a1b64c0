#!/usr/bin/env bash
# Times our searches and their peers on your model and text. See --help and docs/performance.md.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

use_python bench
exec "$PYTHON" -m nucleus_scripts.benchmark "$@"
