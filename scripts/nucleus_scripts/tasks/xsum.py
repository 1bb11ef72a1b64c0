"""The XSUM test set (Narayan et al., 2018), with the nucleus search paper's two length filters."""

from __future__ import annotations

from collections.abc import Callable, Sized
from pathlib import Path

from fairseq_nucleus.backports import zip
from fairseq_nucleus.errors import InputError
from fairseq_nucleus.extras import import_extra
from fairseq_nucleus.files.lines import clean
from fairseq_nucleus.files.text import TextFile, read_pairs

from .corpus import Pair, write_split

ADDRESS = "https://huggingface.co/datasets/EdinburghNLP/xsum/resolve/main/data/test-00000-of-00001.parquet"
MAX_SOURCE_TOKENS = 800
MAX_SUMMARY_SHARE = 0.25
_COLUMNS = ("document", "summary")


def prepare(data: Path, folder: Path, tokenize: Callable[[str], Sized]) -> None:
    """`data` is Parquet or JSON Lines."""
    pairs = [(" ".join(document.split()), " ".join(summary.split())) for document, summary in _read(data)]
    measured = [(len(tokenize(pair[0])), len(tokenize(pair[1])), pair) for pair in pairs]
    short = [entry for entry in measured if entry[0] <= MAX_SOURCE_TOKENS]
    kept = [pair for source, summary, pair in short if summary <= MAX_SUMMARY_SHARE * source]
    print(f"of {len(pairs):,} pairs, removed {len(pairs) - len(short):,} with a source over {MAX_SOURCE_TOKENS} tokens")
    print(f"then removed {len(short) - len(kept):,} with a summary over {MAX_SUMMARY_SHARE:.0%} of its source's length")
    write_split(folder, "test", _COLUMNS, kept)


def _read(data: Path) -> list[Pair]:
    if data.suffix != ".parquet":
        pairs = read_pairs(*(TextFile(data, field=column, field_flag="XSUM") for column in _COLUMNS))
        return list(filter(any, pairs))  # a blank line is no record, and would score a ROUGE of zero
    parquet = import_extra("pyarrow.parquet", "reading Parquet")
    try:
        rows = parquet.read_table(data, columns=list(_COLUMNS)).to_pylist()
    except (ValueError, OSError):
        raise InputError(f"{data} is not a Parquet file with the columns {' and '.join(_COLUMNS)}") from None
    places = (f"{data}, row {number:,}" for number in range(1, len(rows) + 1))
    return [(clean(row["document"], at), clean(row["summary"], at)) for row, at in zip(rows, places, strict=True)]
