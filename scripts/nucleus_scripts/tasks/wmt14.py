"""newstest2014 EN-FR (Bojar et al., 2014): all 3,003 pairs, which sacreBLEU calls wmt14/full."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from sacrebleu.dataset import DATASETS

from fairseq_nucleus.errors import InputError

from .corpus import read_segments, read_text, write_split

_TEST_SET: Any = DATASETS["wmt14/full"]
ADDRESS = _TEST_SET.data[0]
_LANGUAGES = ("en", "fr")


def prepare(data: Path, folder: Path) -> None:
    """`data` holds the campaign's SGML files, or one text file for each language."""
    originals = [data / Path(name).name for name in _TEST_SET.langpairs["en-fr"]]
    texts = [sorted(data.glob(f"*.{language}")) for language in _LANGUAGES]
    if all(path.is_file() for path in originals):
        pairs = read_segments(*originals)
    elif all(len(found) == 1 for found in texts):
        pairs = read_text(*(found[0] for found in texts))
    else:
        names = " and ".join(path.name for path in originals)
        raise InputError(f"{data} must be a folder with {names}, or with one *.en and one *.fr file")
    write_split(folder, "test", _LANGUAGES, pairs)
