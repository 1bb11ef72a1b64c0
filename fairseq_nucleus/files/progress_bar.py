"""A progress bar on standard error, which fills no log file."""

from __future__ import annotations

import sys
from typing import Any

from tqdm import tqdm

_SECONDS_BETWEEN_LOGGED_BARS = 10


def progress_bar(quiet: bool | None, **options: Any) -> tqdm:
    interval = 0.1 if sys.stderr.isatty() else _SECONDS_BETWEEN_LOGGED_BARS
    return tqdm(smoothing=0, mininterval=interval, disable=bool(quiet), **options)
