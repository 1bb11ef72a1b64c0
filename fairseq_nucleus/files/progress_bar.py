"""Progress bars on standard error, if that is a terminal."""

from __future__ import annotations

import sys
import time
from typing import Any

from tqdm import tqdm

_WITH_AN_END = "{percentage:3.0f}%|{bar}| {desc}, {elapsed} spent, {remaining} left"


def progress_bar(quiet: bool | None, **options: Any) -> tqdm:
    return tqdm(smoothing=0, disable=bool(quiet) or not sys.stderr.isatty(), **options)


class DecodingBar:
    """Counts lines or sentences. The bar moves by any measure of work."""

    def __init__(self, unit: str, quiet: bool, total: int | None = None) -> None:
        self.unit, self.done, self._of_all = unit, 0, ("" if total is None else f"/{total:,}") + f" {unit}"
        self._tokens, self._start = 0, time.monotonic()
        self._bar = progress_bar(quiet, desc=f"0{self._of_all}", bar_format="{desc}, {elapsed} spent")

    def done_in_words(self) -> str:
        return f"{self.done:,} {self.unit}" if self.done else ""

    def expect(self, work: float) -> None:
        """Sets the work of the whole run, which may be an estimate."""
        if work:
            self._bar.total, self._bar.bar_format = max(work, self._bar.n), _WITH_AN_END

    def skip(self, done: int, work: float) -> None:
        """Work that an earlier run did does not count towards the speed."""
        self.done += done
        if work and not self._bar.disable:
            self._bar.n, self._bar.initial = self._bar.n + work, self._bar.initial + work
            self._bar.set_description_str(f"{self.done:,}{self._of_all}")

    def add(self, done: int, work: float, tokens_written: int) -> None:
        self.done, self._tokens = self.done + done, self._tokens + tokens_written
        speed = self._tokens / max(time.monotonic() - self._start, 1e-3)
        self._bar.set_description_str(f"{self.done:,}{self._of_all}, {speed:,.0f} tokens/s", refresh=False)
        self._bar.total = self._bar.total and max(self._bar.total, self._bar.n + work)
        self._bar.update(work)

    def close(self) -> None:
        self._bar.close()
