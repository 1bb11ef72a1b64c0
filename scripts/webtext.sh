#!/usr/bin/env bash
# Usage: scripts/webtext.sh [--model MODEL] [--data DATA] [--work FOLDER] [--limit N] [--tune-on DATA] [--judge MODEL] [SWEEP FLAG...]
# Reruns the penalty decoding paper on WebText, and writes a report. Run it again to resume.
#   --model  a language model's folder, Hugging Face name, archive or address (default: openai-community/gpt2-xl)
#   --data   JSON Lines with "text" (default: a download of WebText's test set)
#   --work   where everything goes (default: runs/webtext)
#   --limit  continue an even sample of N prompts (default: 1000), and --ablation-limit fewer in the ablations
#   --grid   the tables: any of methods, top50, alpha, window and eos (the default is all five), and space, which has
#            the penalty on logits, as in the paper's formula, beside the centered one. Or else your own settings
#   --tune-on  other such data, on which MAUVE chooses each method's best cell of the grid. Only those run on --data
#   --judge  a model that compares penalty decoding with five rivals, on --judge-limit prompts (default: 200).
#            With --base-url, it is on that OpenAI-compatible server. Without --judge, nothing is judged
#   --scorer, --mauve-model  other models for the metrics. For these and more, see fairseq-nucleus sweep --help
set -euo pipefail
# shellcheck source=scripts/task.sh
source "$(dirname "${BASH_SOURCE[0]}")/task.sh"
extras+=(mauve)
own_flags+=(--tune-on --judge --judge-limit --base-url)
tune_on='' judge='' judge_limit='' base_url=''
read_flags "$@"
if [[ -n $judge ]]; then
  judge_flags=(--judge "$judge" --limit "${judge_limit:-200}" ${base_url:+--base-url "$base_url"})
else
  [[ -z $judge_limit ]] || fail "--judge-limit needs --judge"
  [[ -z $base_url ]] || fail "--base-url needs --judge"
fi

fetch_model openai-community/gpt2-xl
prepare_text webtext
metrics=(diversity mauve)
if [[ -n $tune_on ]]; then
  work=$work/dev data=$tune_on prepare_text webtext
  sweep_flags+=(--tune-on "$work/dev/text/documents.jsonl")
  # The first metric chooses, and diversity would choose the most random text.
  metrics=(mauve diversity)
fi
# fairseq-generate reads no prompts, so these cells run in the sweep's own process.
sweep_and_report webtext --engine loaded --source "$work/text/documents.jsonl" --field text \
  --prompt-tokens 32 --max-new-tokens 128 --limit 1000 \
  --metrics "${metrics[@]}" coherence greedy-ratio length sr --scorer facebook/opt-2.7b \
  --mauve-model openai-community/gpt2 --mauve-seeds 10
