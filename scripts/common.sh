# shellcheck shell=bash
# Sourced by the other scripts.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VENV=${VENV:-$ROOT/.venv}

fail() {
  echo "error: $*" >&2
  exit 1
}

# A script's help is its opening comment.
show_help_if_asked() {
  if [[ ${1:-} == -h || ${1:-} == --help ]]; then
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
    exit 0
  fi
}

# use_python [EXTRA...] leaves the interpreter in PYTHON: the user's own if they set it, or else that of .venv.
use_python() {
  if [[ -z ${PYTHON:-} ]]; then
    "$ROOT/scripts/setup.sh" "$@"
    PYTHON=$VENV/bin/python
  fi
  "$PYTHON" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("fairseq"))' ||
    fail "$PYTHON has no fairseq. Install it with: pip install --no-deps fairseq==0.12.2"
  export PYTHONPATH=$ROOT:$ROOT/scripts${PYTHONPATH:+:$PYTHONPATH}
}
