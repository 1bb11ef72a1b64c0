#!/usr/bin/env bash
# Usage: scripts/test_builds.sh [oldest] [conda] [hydra1.0] [python3.9] [newest] [python3.N] [-- PYTEST ARGUMENT...]
# Runs pytest on other builds, by default all that are named here but python3.N. Each stays in .venv-NAME.
#   oldest      Python 3.8 and torch 1.13.1, with fairseq 0.12.2 and all that it pins; needs python3.8
#   conda       conda-forge's fairseq 0.12.3 on Python 3.10; needs micromamba, mamba or conda
#   hydra1.0    Meta's fairseq 0.12.2 with the hydra and omegaconf that it pins, as most of its users have it
#   python3.9   the README's install, with the latest release of all that it allows there; needs python3.9
#   newest      the same on Python 3.12; needs python3.12
#   python3.N   the versions in scripts/pins.txt, on Python 3.10 to 3.12
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
show_help_if_asked "$@"
builds=()
while [[ $# -gt 0 && $1 != -- ]]; do
  builds+=("$1")
  shift
done
[[ $# -eq 0 ]] || shift
[[ ${#builds[@]} -gt 0 ]] || builds=(oldest conda hydra1.0 python3.9 newest)

# These compare with transformers 5, CTranslate2 or mauve-text, which need Python 3.10.
without_new_peers=(--ignore tests/scripts --ignore tests/metrics/test_open_ended.py
  --ignore tests/importers/test_families.py --ignore tests/importers/test_folders_as_users_have_them.py)

install_latest() {
  local python=$1
  shift
  [[ -x $prefix/bin/pip ]] || "$python" -m venv "$prefix" || fail "$python is needed"
  "$prefix/bin/python" -m pip install --quiet --upgrade --upgrade-strategy eager --editable "$@"
  "$prefix/bin/python" -m pip install --quiet --no-deps fairseq==0.12.2
}

cd "$ROOT"
for build in "${builds[@]}"; do
  prefix=$ROOT/.venv-$build
  options=(-q --numprocesses 2 --dist worksteal -m "not slow")
  inherited= # options that also reach a pytest that a test starts
  case $build in
    oldest)
      [[ -x $prefix/bin/pip ]] || python3.8 -m venv "$prefix" || fail "python3.8 is needed"
      "$prefix/bin/python" -m pip install --quiet torch==1.13.1 torchaudio==0.13.1 'numpy<1.24' fairseq==0.12.2 \
        "${ROOT}[documents,experiments]" build protobuf psutil pytest pytest-xdist transformers
      options+=("${without_new_peers[@]}")
      ;;
    conda)
      manager=$(command -v micromamba || command -v mamba || command -v conda) || fail "micromamba, mamba or conda is needed"
      [[ -x $prefix/bin/fairseq-generate ]] ||
        "$manager" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
          python=3.10 fairseq=0.12.3 'pytorch=*=cpu*' pip
      # The package itself is not installed, which tests the use of --user-dir alone. No pins: conda has chosen.
      "$prefix/bin/python" -m pip install --quiet \
        build fastchrf langcodes matplotlib mauve-text nltk openai protobuf psutil pyarrow pytest pytest-xdist rouge-score \
        sacremoses sentencepiece sentencex submitit subword-nmt transformers \
        language_data lxml markdown-it-py mdit-py-plugins polib pyicumessageformat pysubs2
      ;;
    hydra1.0)
      VENV=$prefix scripts/setup.sh dev bench documents experiments mauve
      "$prefix/bin/python" -m pip install --quiet 'pip<24.1' # later ones reject their metadata
      "$prefix/bin/python" -m pip install --quiet hydra-core==1.0.7 omegaconf==2.0.6
      inherited=--assert=plain # or pytest imports hydra by itself, past our start-up hook
      ;;
    python3.9)
      install_latest python3.9 "${ROOT}[documents,experiments]" build protobuf psutil pytest pytest-xdist transformers
      options+=("${without_new_peers[@]}")
      ;;
    newest) install_latest python3.12 "${ROOT}[dev,bench,documents,experiments,mauve]" ;;
    python3.*) BASE_PYTHON=$build VENV=$prefix scripts/setup.sh dev bench documents experiments mauve ;;
    *) fail "a build is oldest, conda, hydra1.0, newest or python3.N, got '$build'" ;;
  esac
  echo "== $build"
  PYTEST_ADDOPTS="${PYTEST_ADDOPTS:-} $inherited" "$prefix/bin/python" -m pytest "${options[@]}" "$@"
done
