# shellcheck shell=bash
# Sourced by the task scripts: their flags, and the steps that they share.

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

extras=(experiments)
# The script's own flags. Each takes a value, and sets the variable of its name.
own_flags=(--work --model --data)
# Flags of `judge`, which runs between the sweep and its report if there are any.
judge_flags=()

# read_flags ARGUMENT... reads own_flags. The other flags are the sweep's.
read_flags() {
  local argument given=' '
  for argument in "$@"; do show_help_if_asked "$argument"; done
  work=$ROOT/runs/$(basename "$0" .sh) model='' data='' sweep_flags=()
  while [[ $# -gt 0 ]]; do
    if [[ " ${own_flags[*]} " != *" ${1%%=*} "* ]]; then
      sweep_flags+=("$1")
      shift
      continue
    fi
    [[ $1 != *=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
    [[ -n ${2:-} && $2 != --* ]] || fail "$1 needs a value"
    [[ $given != *" $1 "* ]] || echo "WARNING: $1 is given more than once: only $2 is used" >&2
    given+="$1 " argument=${1#--}
    printf -v "${argument//-/_}" %s "$2"
    shift 2
  done
  use_python "${extras[@]}"
}

# Leaves in `model` something that fairseq-nucleus can open. The argument is the default.
fetch_model() {
  model=$("$PYTHON" -m nucleus_scripts.tasks model "$work" --model "${model:-$1}")
}

# Writes the task's text to $work/text.
prepare_text() {
  "$PYTHON" -m nucleus_scripts.tasks "$1" "$work" --model "$model" --data "$data"
}

# sweep_and_report TASK FLAG... runs each cell of the grid as `fairseq-generate --user-dir`.
sweep_and_report() {
  local task=$1 status=0 defaults=() word is_overruled=
  shift
  set -- --engine fairseq-generate "$@"
  # The sweep warns of a repeated flag, so a default gives way here. Lists stay, for the sweep to join.
  while [[ $# -gt 0 ]]; do
    word=$1
    shift
    case $word in
      --reference | --metrics) is_overruled= ;;
      --*) [[ " $* ${sweep_flags[*]:-} " == *" ${word%%=*}"[\ =]* ]] && is_overruled=yes || is_overruled= ;;
    esac
    [[ -n $is_overruled ]] || defaults+=("$word")
  done
  "$PYTHON" -m fairseq_nucleus sweep "$model" --out "$work/sweep" \
    "${defaults[@]}" ${sweep_flags[@]+"${sweep_flags[@]}"} || status=$?
  # Status 3 says that some cells failed. The others still get their report.
  [[ ($status == 0 || $status == 3) && " ${sweep_flags[*]:-} " != *" --dry-run "* ]] || exit "$status"
  if [[ ${#judge_flags[@]} -gt 0 ]]; then
    "$PYTHON" -m fairseq_nucleus judge --sweep "$work/sweep" --published "$task" "${judge_flags[@]}" || status=$?
  fi
  "$PYTHON" -m fairseq_nucleus report "$work/sweep" --published "$task"
  exit "$status"
}
