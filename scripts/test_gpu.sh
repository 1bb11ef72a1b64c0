#!/usr/bin/env bash
# Usage: scripts/test_gpu.sh [BENCHMARK ARGUMENT...]
# Runs the GPU tests and `check`, and times us against stock fairseq on a random Transformer-big. It downloads nothing.
# PYTHON names your own environment, which needs fairseq, pytest and this project's dependencies.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
show_help_if_asked "$@"

if [[ -z ${PYTHON:-} ]]; then
  [[ -x $VENV/bin/python ]] || fail "there is no environment yet: set PYTHON, or run scripts/setup.sh dev"
  PYTHON=$VENV/bin/python
fi
use_python dev
"$PYTHON" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' || fail "the torch of $PYTHON sees no CUDA device"
cd "$ROOT"
export HF_HUB_OFFLINE=1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Each part runs even if an earlier one fails, so that one visit to the GPU shows every fault.
status=0
"$PYTHON" -m pytest -q tests/gpu tests/runner/test_accelerator.py --ignore tests/gpu/test_simulated.py || status=1
"$PYTHON" -m fairseq_nucleus check --sentences 64 || status=1
"$PYTHON" -m fairseq_nucleus check --sentences 64 --fp16 || status=1
"$PYTHON" -m nucleus_scripts.benchmark --made-up-lines 1000 --random-transformer 30 --random-shape 1024,16,6,32000,30 \
  --fp16 --only stock beam beam-no-graphs --batch-sizes stock=64,256 --repeats 1 --work "$work" "$@" || status=1
exit "$status"
