#!/usr/bin/env bash
# Usage: scripts/test.sh [PYTEST ARGUMENT...]
# Runs ruff, mypy, import-linter, shellcheck and pytest. PYTHON names your own environment.
# The slowest tests, such as those of whole scripts, take as long again, and need -m slow.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
show_help_if_asked "$@"

use_python dev bench documents experiments mauve
cd "$ROOT"
PATH=$("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("scripts"))'):$PATH
ruff check .
ruff format --check .
lint-imports
shellcheck --external-sources scripts/*.sh .ci/run
# mypy alone would leave a core idle.
mypy &
typing=$! status=0
"$PYTHON" -m pytest --numprocesses 2 --dist worksteal -m "not slow" "$@" || status=$?
wait "$typing" || fail "mypy found the faults above"
exit "$status"
