#!/usr/bin/env bash
# Usage: scripts/multi30k.sh TEXT_FOLDER [WORK_FOLDER]
# Trains a small two-way DE-EN model with fairseq's multilingual task, and compares decode with fairseq-generate.
# Then it tunes a reranker on val, and tests that against beam search.
# TEXT_FOLDER holds Multi30k as train, val and test2016, each .de and .en. The same command resumes.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
show_help_if_asked "$@"

[[ -f ${1:-}/train.de ]] || fail "the first argument must be a folder with Multi30k's train.de, got '${1:-}'"
# shellcheck disable=SC2119  # it needs no extras
use_python
text=$1 work=${2:-runs/multi30k}
data=$work/data-bin checkpoint=$work/checkpoints/checkpoint_best.pt
task=(--task translation_multi_simple_epoch --lang-pairs "de-en,en-de" --encoder-langtok src --decoder-langtok
  --user-dir "$ROOT/fairseq_nucleus" --num-workers 0)

if [[ ! -f $data/test.de-en.en.idx ]]; then
  rm -rf "$data"
  mkdir -p "$data"
  "$PYTHON" - "$text" "$work" <<'PYTHON'
import pathlib, sys, sentencepiece
text, work = map(pathlib.Path, sys.argv[1:])
sentencepiece.SentencePieceTrainer.train(
    input=[text / "train.de", text / "train.en"], model_prefix=work / "data-bin/spm", vocab_size=4000,
    byte_fallback=True, character_coverage=0.999, minloglevel=2)
pieces = sentencepiece.SentencePieceProcessor(str(work / "data-bin/spm.model"))
for name in (f"{split}.{language}" for split in ("train", "val", "test2016") for language in ("de", "en")):
    lines = pieces.encode((text / name).read_text("utf-8").splitlines(), out_type=str)
    (work / name).write_text("".join(" ".join(line) + "\n" for line in lines), "utf-8")
PYTHON
  "$PYTHON" -m fairseq_cli.preprocess -s de -t en --joined-dictionary --destdir "$data" \
    --trainpref "$work/train" --validpref "$work/val" --testpref "$work/test2016"
fi

if [[ ! -f $work/trained ]]; then
  sizes=()
  for stack in encoder decoder; do
    sizes+=("--$stack-layers" 2 "--$stack-embed-dim" 128 "--$stack-ffn-embed-dim" 384 "--$stack-attention-heads" 4
      "--$stack-normalize-before")
  done
  "$PYTHON" -m fairseq_cli.train "$data" "${task[@]}" --arch transformer "${sizes[@]}" --share-all-embeddings \
    --dropout 0 --optimizer adam --adam-betas "(0.9, 0.98)" --lr 0.004 --lr-scheduler polynomial_decay \
    --warmup-updates 200 --total-num-update 2000 --max-update 2000 --max-tokens 1500 --clip-norm 1 \
    --save-dir "$work/checkpoints" --no-epoch-checkpoints --log-format simple --log-interval 100
  touch "$work/trained"
fi

for direction in "de en" "en de"; do
  read -r source target <<<"$direction"
  for search in beam dynamic-beam; do
    out=$work/$source-$target.$search
    echo "== $source-$target, --search $search"
    "$PYTHON" -m fairseq_nucleus decode "$checkpoint" --raw -s "$source" -t "$target" --search "$search" \
      -i "$text/test2016.$source" -o "$out.txt" 2>&1 | grep -a "decoded"
    "$PYTHON" -m fairseq_nucleus score -i "$out.txt" --reference "$text/test2016.$target" --metrics bleu
    # Beam search is stock fairseq's, whose limits count the tag.
    flags=(--min-len 2 --max-len-b 201 --batch-size 64)
    [[ $search == beam ]] || flags+=(--search "$search")
    "$PYTHON" -m fairseq_cli.generate "$data" "${task[@]}" --path "$checkpoint" -s "$source" -t "$target" "${flags[@]}" \
      >"$out.generated" 2>&1
    "$PYTHON" - "$data/spm.model" "$out" <<'PYTHON'
import pathlib, re, sys, sentencepiece
pieces = sentencepiece.SentencePieceProcessor(sys.argv[1])
printed, ours = (pathlib.Path(sys.argv[2] + suffix).read_text("utf-8") for suffix in (".generated", ".txt"))
theirs = {int(line): pieces.decode(text.split()) for line, text in re.findall(r"(?m)^H-(\d+)\t\S+\t(.*)", printed)}
equal = sum(theirs[line].strip() == text for line, text in enumerate(ours.splitlines()))
print(f"{equal:,} of {len(theirs):,} lines equal fairseq-generate's")
sys.exit(equal != len(theirs))
PYTHON
  done

  out=$work/$source-$target
  echo "== $source-$target, the 10 best reranked by the same model in reverse"
  decode=("$PYTHON" -m fairseq_nucleus decode "$checkpoint" --raw -s "$source" -t "$target" --quiet)
  "${decode[@]}" -i "$text/val.$source" -o "$out.val.jsonl" --beam 10 --nbest 10
  "$PYTHON" -m fairseq_nucleus rerank -i "$out.val.jsonl" --source "$text/val.$source" -s "$source" -t "$target" \
    --reverse "$checkpoint" --tune --reference "$text/val.$target" --weights "$out.weights.json" --quiet
  "${decode[@]}" -i "$text/test2016.$source" -o "$out.reranked.txt" --rerank "$out.weights.json"
  "$PYTHON" -m fairseq_nucleus score -i "$out.beam.txt" "$out.reranked.txt" --reference "$text/test2016.$target"
done
