#!/usr/bin/env bash
# Usage: scripts/iwslt14.sh [--small] [--model MODEL] [--data DATA] [--work FOLDER] [--limit N] [SWEEP FLAG...]
# Trains the nucleus search paper's character-level model on IWSLT'14 DE-EN, reruns the paper with it, and writes
# a report. Run it again to resume.
#   --small  train a model that a CPU can finish. TRAIN_FLAGS adds flags of fairseq-train to either size
#   --model  decode with this model folder, and train nothing
#   --data   de-en.tgz, its folder, or a folder with {train,valid,test}.{de,en} (default: a download)
#   --work   where everything goes (default: runs/iwslt14)
#   --limit  decode an even sample of N sentences. For this and other flags, see fairseq-nucleus sweep --help
set -euo pipefail
# shellcheck source=scripts/task.sh
source "$(dirname "${BASH_SOURCE[0]}")/task.sh"

# fairseq's recommended settings for IWSLT. They name no end, so patience is ours.
size=(--arch transformer_iwslt_de_en --dropout 0.3 --lr 5e-4 --lr-scheduler inverse_sqrt --warmup-updates 4000
  --max-tokens 4096 --patience 10)
small='' cap='' others=()
for argument in "$@"; do
  if [[ $argument == --small ]]; then small=1; else others+=("$argument"); fi
done
[[ -z $small ]] || size=(--arch transformer --{en,de}coder-{layers=3,embed-dim=128,ffn-embed-dim=256}
  --{en,de}coder-{attention-heads=4,normalize-before} --dropout 0 --clip-norm 1 --lr 3e-3 --num-workers 0
  --lr-scheduler polynomial_decay --warmup-updates 400 --total-num-update 9000 --max-update 9000 --max-tokens 1536)
read -ra train_flags <<<"${TRAIN_FLAGS:-}"
read_flags ${others[@]+"${others[@]}"}
[[ -z $model || -z $small${TRAIN_FLAGS:-} ]] || fail "--small and TRAIN_FLAGS are for training, which --model skips"

prepare_text iwslt14
if [[ -z $model ]]; then
  # Other text or other flags get another folder, so that fairseq-train never resumes the wrong run.
  model=$work/model-$({ echo "${size[*]} ${TRAIN_FLAGS:-}"; cat "$work"/text/*.chars.*; } | cksum | cut -d' ' -f1)
  if [[ ! -e $model/trained ]]; then
    rm -f "$model"/dict.{de,en}.txt
    "$PYTHON" -m fairseq_cli.preprocess -s de -t en --joined-dictionary --destdir "$model" \
      --trainpref "$work/text/train.chars" --validpref "$work/text/valid.chars"
    cp "$work/text/sentencepiece.bpe.model" "$model"
    "$PYTHON" -m fairseq_cli.train "$model" --save-dir "$model" --user-dir "$ROOT/fairseq_nucleus" -s de -t en \
      --share-decoder-input-output-embed --optimizer adam --adam-betas '(0.9, 0.98)' --weight-decay 0.0001 \
      --criterion label_smoothed_cross_entropy --label-smoothing 0.1 --no-epoch-checkpoints \
      --max-source-positions 1536 --max-target-positions 1536 --skip-invalid-size-inputs-valid-test \
      "${size[@]}" ${train_flags[@]+"${train_flags[@]}"}
    touch "$model/trained"
  fi
else
  fetch_model "$model"
fi
[[ " ${sweep_flags[*]:-} " == *" --grid"* && ! " ${sweep_flags[*]} " =~ \ (plain|reranked)\  ]] || cap=--paper-cap=160
# fairseq's default limit of 200 tokens would cut hundreds of outputs, since a token is a character here.
sweep_and_report iwslt14 --source "$work/text/test.de" --reference "$work/text/test.en" \
  --grid plain cap5 reranked ${cap:+"$cap"} --max-len-a 2 --max-len-b 100
