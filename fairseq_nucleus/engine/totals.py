"""The counts with which a run's log closes."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

from ..metrics.suspects import is_cut
from ..settings.generator import GeneratorSettings

logger = logging.getLogger("fairseq_nucleus")


@dataclass
class Totals:
    sentences: int = 0
    rows: int = 0
    steps: int = 0
    provable: int = 0
    exact: int = 0
    short_lists: int = 0
    below_min_len: int = 0
    at_limit: int = 0
    guided: int = 0

    def add(self, trace: dict[str, Any], hypotheses: int, settings: GeneratorSettings) -> None:
        self.sentences += 1
        self.rows += trace["rows"]
        self.steps += len(trace["widths"])
        self.provable += trace["exact"] is not None
        self.exact += bool(trace["exact"])
        self.short_lists += hypotheses < settings.nbest
        self.guided += trace.get("guided", False)
        self.at_limit += is_cut(trace)
        self.below_min_len += trace.get("limit", settings.min_len) < settings.min_len

    def log(self, settings: GeneratorSettings, proof_scope: str) -> None:
        of_all = f"of {self.sentences:,}"
        if self.sentences:
            logger.info(f"decoded {self.rows:,} rows, {self.rows / self.steps:.2f} a step")
        if self.guided:
            logger.info(f"{self.guided:,} {of_all} sentences were decoded again, for their terms or bans")
        if self.provable:
            logger.info(f"{self.exact:,} {of_all} results are provably exact: the best {proof_scope}")
        if self.short_lists:
            logger.warning(
                f"{self.short_lists:,} {of_all} sentences have fewer than --nbest {settings.nbest} hypotheses"
            )
        if self.at_limit:
            logger.warning(f"{self.at_limit:,} {of_all} outputs were ended by the length limit")
        if self.below_min_len:
            logger.warning(
                f"{self.below_min_len:,} {of_all} sentences have a length limit below --min-len {settings.min_len}, "
                "and end at that limit"
            )
