#!/usr/bin/env bash
# Usage: scripts/webtext.sh [--model MODEL] [--data DATA] [--work FOLDER] [--limit N] [--judge MODEL] [SWEEP FLAG...]
# Reruns the penalty decoding paper on WebText, and writes a report. Run it again to resume.
#   --model  a language model's folder, Hugging Face name, archive or address (default: openai-community/gpt2-xl)
#   --data   JSON Lines with "text" (default: a download of WebText's test set)
#   --work   where everything goes (default: runs/webtext)
#   --limit  continue an even sample of N prompts (default: 1000), and --ablation-limit fewer in the ablations
#   --judge  a model that compares penalty decoding with five rivals, on --judge-limit prompts (default: 200).
#            With --base-url, it is on that OpenAI-compatible server. Without --judge, nothing is judged
#   --scorer, --mauve-model  other models for the metrics. For these and more, see fairseq-nucleus sweep --help
set -euo pipefail
# shellcheck source=scripts/task.sh
source "$(dirname "${BASH_SOURCE[0]}")/task.sh"
extras+=(mauve)
own_flags+=(--judge --judge-limit --base-url)
judge='' judge_limit='' base_url=''
read_flags "$@"
if [[ -n $judge ]]; then
  judge_flags=(--judge "$judge" --limit "${judge_limit:-200}" ${base_url:+--base-url "$base_url"})
else
  [[ -z $judge_limit ]] || fail "--judge-limit needs --judge"
  [[ -z $base_url ]] || fail "--base-url needs --judge"
fi

fetch_model openai-community/gpt2-xl
prepare_text webtext
# fairseq-generate reads no prompts, so these cells run in the sweep's own process.
sweep_and_report webtext --engine loaded --source "$work/text/documents.jsonl" --field text \
  --prompt-tokens 32 --max-new-tokens 128 --limit 1000 \
  --metrics diversity mauve coherence greedy-ratio length sr --scorer facebook/opt-2.7b \
  --mauve-model openai-community/gpt2 --mauve-seeds 10
