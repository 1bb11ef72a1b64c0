"""What Python 3.8 and 3.9 lack. Many of fairseq's users have those, since fairseq's own pins install only there."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import zip_longest
from typing import Any

if sys.version_info >= (3, 9):
    from typing import Annotated, get_args, get_origin, get_type_hints
else:
    from typing_extensions import Annotated, get_args, get_origin, get_type_hints

__all__ = ["Annotated", "cache", "get_args", "get_origin", "get_type_hints", "removeprefix", "removesuffix", "zip"]

cache = lru_cache(maxsize=None)


def removeprefix(text: str, prefix: str) -> str:
    return text[len(prefix) :] if text.startswith(prefix) else text


def removesuffix(text: str, suffix: str) -> str:
    return text[: len(text) - len(suffix)] if text.endswith(suffix) else text


if sys.version_info >= (3, 10):
    zip = builtins.zip
else:

    def zip(*iterables: Iterable[Any], strict: bool = False) -> Iterator[tuple[Any, ...]]:
        missing = object()
        for items in zip_longest(*iterables, fillvalue=missing) if strict else builtins.zip(*iterables):
            if any(item is missing for item in items):
                raise ValueError("zip() got arguments of different lengths")
            yield items
