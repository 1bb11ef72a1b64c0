#!/usr/bin/env bash
# Usage: scripts/xsum.sh [--model MODEL] [--data DATA] [--work FOLDER] [--limit N] [SWEEP FLAG...]
# Reruns the nucleus search paper on XSUM, and writes a report. Run it again to resume.
#   --model  a model folder, a Hugging Face name, an archive or its address (default: facebook/bart-large-xsum)
#   --data   Parquet or JSON Lines with "document" and "summary" (default: a download of the test set)
#   --work   where everything goes (default: runs/xsum)
#   --limit  decode an even sample of N documents. For this and other flags, see fairseq-nucleus sweep --help
set -euo pipefail
# shellcheck source=scripts/task.sh
source "$(dirname "${BASH_SOURCE[0]}")/task.sh"
read_flags "$@"

fetch_model facebook/bart-large-xsum
prepare_text xsum
sweep_and_report xsum --source "$work/text/test.document" --reference "$work/text/test.summary" \
  --grid plain cap5 reranked --preset xsum --metrics rouge --rouge-variant compare-mt
