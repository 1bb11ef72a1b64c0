"""IWSLT'14 DE-EN (TED talks; Cettolo et al.), split as fairseq's recipe splits it, then into characters.

We tokenize with sacremoses, whose test set differs from the Perl scripts' in at most 16 of 6,750 lines a side.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sacremoses import MosesDetokenizer, MosesTokenizer
from sentencepiece import SentencePieceTrainer

from fairseq_nucleus.errors import InputError
from fairseq_nucleus.models.folders.locations import SENTENCEPIECE_FILE
from fairseq_nucleus.models.folders.subwords import load_sentencepiece

from .corpus import Pair, read_segments, read_text, write_split

ADDRESS = "https://dl.fbaipublicfiles.com/fairseq/data/iwslt14/de-en.tgz"
LANGUAGES = ("de", "en")
SPLITS = ("train", "valid", "test")
TEST_SETS = ("TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012")
MAX_WORDS = 175
MAX_RATIO = 1.5
VALID_EVERY = 23

_METADATA = re.compile("<(url|talkid|keywords)>")
_TAGS = re.compile("</?(title|description)>")


def prepare(data: Path, folder: Path) -> None:
    """`data` is the unpacked archive, or holds {train,valid,test}.{de,en}, which keep their case and spacing."""
    if (data / "train.tags.de-en.de").is_file():
        splits = _from_archive(data)
    elif (data / "train.de").is_file():
        # A model of characters would have to spell out Moses's &apos; and &quot;.
        unescape = MosesDetokenizer().unescape_xml
        files = {split: [data / f"{split}.{language}" for language in LANGUAGES] for split in SPLITS}
        splits = {split: [(unescape(de), unescape(en)) for de, en in read_text(*files[split])] for split in SPLITS}
    else:
        raise InputError(f"{data} must be the archive de-en.tgz, its folder, or a folder with train.de and the like")
    for split, pairs in splits.items():
        write_split(folder, split, LANGUAGES, pairs)
    split_up = _learn_characters(splits["train"], folder / SENTENCEPIECE_FILE)
    for split in ("train", "valid"):
        write_split(folder, f"{split}.chars", LANGUAGES, [(split_up(de), split_up(en)) for de, en in splits[split]])


def _from_archive(data: Path) -> dict[str, list[Pair]]:
    training = _tokenized(_training_pairs(data))
    kept = [pair for pair in training if _is_balanced(pair)]
    print(f"removed {len(training) - len(kept):,} of {len(training):,} training pairs for their lengths")
    return {
        "train": [pair for number, pair in enumerate(kept, 1) if number % VALID_EVERY],
        "valid": kept[VALID_EVERY - 1 :: VALID_EVERY],
        "test": read_test_sets(data),
    }


def _training_pairs(data: Path) -> list[Pair]:
    files = [data / f"train.tags.de-en.{language}" for language in LANGUAGES]
    pairs = []
    for number, (german, english) in enumerate(read_text(*files), 1):
        if bool(_METADATA.search(german)) != bool(_METADATA.search(english)):
            raise InputError(f"{files[0]} and {files[1]} are out of step at line {number:,}")
        if not _METADATA.search(german):
            pairs.append((_TAGS.sub("", german), _TAGS.sub("", english)))
    return pairs


def read_test_sets(data: Path) -> list[Pair]:
    files = ([data / f"IWSLT14.{name}.de-en.{language}.xml" for language in LANGUAGES] for name in TEST_SETS)
    pairs = (pair for both in files for pair in read_segments(*both))
    return _tokenized([(german.replace("\u2019", "'"), english.replace("\u2019", "'")) for german, english in pairs])


def _tokenized(pairs: list[Pair]) -> list[Pair]:
    """Lower-cased only afterwards, since Moses tells a sentence's end by the capital that follows."""
    german, english = (partial(MosesTokenizer(code).tokenize, return_str=True, escape=False) for code in LANGUAGES)
    return [(german(pair[0]).lower(), english(pair[1]).lower()) for pair in pairs]


def _is_balanced(pair: Pair) -> bool:
    fewer, more = sorted(len(text.split()) for text in pair)
    return fewer >= 1 and more <= min(MAX_WORDS, MAX_RATIO * fewer)


def _learn_characters(pairs: list[Pair], path: Path) -> Callable[[str], str]:
    """A sentencepiece model of single characters, so that `decode` and `sweep` read plain text."""
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=(text for pair in pairs for text in pair),
        model_writer=model,
        model_type="char",
        use_all_vocab=True,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    path.write_bytes(model.getvalue())
    tokenizer = load_sentencepiece(path)
    return lambda text: " ".join(tokenizer.encode(text, out_type=str))
