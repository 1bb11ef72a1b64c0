#!/usr/bin/env bash
# Usage: scripts/wmt14.sh [--model MODEL] [--data DATA] [--work FOLDER] [--limit N] [SWEEP FLAG...]
# Reruns the nucleus search paper on WMT'14 EN-FR, and writes a report. Run it again to resume.
#   --model  a model folder, a Hugging Face name, an archive or its address (default: the paper's big Transformer)
#   --data   a folder or archive with newstest2014's SGML, or with one *.en and one *.fr file (default: a download)
#   --work   where everything goes (default: runs/wmt14)
#   --limit  decode an even sample of N sentences. For this and other flags, see fairseq-nucleus sweep --help
set -euo pipefail
# shellcheck source=scripts/task.sh
source "$(dirname "${BASH_SOURCE[0]}")/task.sh"
read_flags "$@"

prepare_text wmt14
fetch_model https://dl.fbaipublicfiles.com/fairseq/models/wmt14.en-fr.joined-dict.transformer.tar.bz2
sweep_and_report wmt14 --source "$work/text/test.en" --reference "$work/text/test.fr" --grid plain cap5 reranked
