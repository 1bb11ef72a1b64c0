#!/usr/bin/env bash
# Usage: scripts/setup.sh [EXTRA...]
# Makes .venv from the versions in scripts/pins.txt. The extras are dev, bench, documents, experiments and mauve.
# BASE_PYTHON names the interpreter to start from (3.10 to 3.12), and VENV another folder.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
show_help_if_asked "$@"

for extra in "$@"; do
  [[ $extra =~ ^(dev|bench|documents|experiments|mauve)$ ]] || fail "the extras are dev, bench, documents, experiments and mauve, got '$extra'"
done

version=$({ echo "$ROOT"; cat "$ROOT"/{setup.cfg,setup.py,scripts/pins.txt} "$ROOT"/fairseq_nucleus/plugin/*_startup.*; } | cksum)
missing=()
for part in core "$@"; do
  [[ -x $VENV/bin/python && $(cat "$VENV/.installed-$part" 2>/dev/null) == "$version" ]] || missing+=("$part")
done
[[ ${#missing[@]} -gt 0 ]] || exit 0

has_fairseq() { compgen -G "$VENV/lib/*/site-packages/fairseq-0.12.2.dist-info" >/dev/null; }
if ! has_fairseq; then
  command -v "${CXX:-c++}" >/dev/null ||
    fail "fairseq is built from source and needs a C++ compiler, but '${CXX:-c++}' is missing: install g++ (build-essential on Debian)"
fi

if [[ ! -x $VENV/bin/pip ]]; then
  base=
  for candidate in ${BASE_PYTHON:-python3 python3.12 python3.11 python3.10}; do
    if "$candidate" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 12))' 2>/dev/null; then
      base=$candidate
      break
    fi
  done
  [[ -n $base ]] || fail "Python 3.10 to 3.12 is needed: name one with BASE_PYTHON"
  "$base" -m venv "$VENV"
fi

echo "Installing into $VENV. The first time takes a few minutes." >&2
extras=$(IFS=,; echo "$*")
pip=("$VENV/bin/python" -m pip --quiet) pins=(--constraint "$ROOT/scripts/pins.txt")
# fairseq compiles on one core while the rest installs on another. Python compiles only the modules that get used.
if ! has_fairseq; then "${pip[@]}" wheel "${pins[@]}" --no-deps --wheel-dir "$VENV/wheels" fairseq; fi &
building=$!
trap wait EXIT
"${pip[@]}" install "${pins[@]}" --no-compile --editable "$ROOT${extras:+[$extras]}"
wait "$building"
# Compiled now, or Python 3.12 would warn of its escapes at the first use.
has_fairseq || "${pip[@]}" install --no-deps "$VENV"/wheels/fairseq-*.whl
"$VENV/bin/python" -c 'from fairseq_nucleus.runner.native import kernels; print("CPU kernels:", kernels.status())' >&2
for part in core "$@"; do
  echo "$version" >"$VENV/.installed-$part"
done
