"""From scored candidates and their references to a weights file."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import numpy as np

from ..backports import zip
from ..errors import InputError, SettingsError
from ..files.weights import Weights
from ..metrics.choice import OVERLAP, Metrics
from ..metrics.mismatches import mismatches
from ..metrics.scorers import is_function_name
from ..metrics.tuning import FOLDS, Tuner
from ..settings.rerank import RerankSettings
from ..text.reranking import PER_TOKEN, Candidates, Reranker, flaws, values_of
from .candidate_lines import CandidateLine

MIN_LINES = 2 * FOLDS


class Tuning:
    """It checks the `lines` at once, and fits once they have their scores."""

    def __init__(self, settings: RerankSettings, lines: list[CandidateLine]) -> None:
        name, self._lines = settings.tuning.metric, lines
        if not (name in OVERLAP or is_function_name(name)):
            raise SettingsError(f"--metric must be one of {', '.join(OVERLAP)} or MODULE:FUNCTION, got {name!r}")
        flags = Namespace(metrics=[name], **settings.tuning.explicit())
        self._metrics = Metrics.from_flags(flags, language=settings.scoring.target_lang)
        self._metrics.check_available("")
        if len(lines) < MIN_LINES:
            raise InputError(f"tuning needs at least {MIN_LINES} lines, and better hundreds, got {len(lines)}")
        if all(len({one.text for one in line.candidates}) == 1 for line in lines):
            raise InputError("no line has two different candidates: decode with --nbest, or give several files")
        firsts, references = [line.candidates[0].text for line in lines], [line.references for line in lines]
        if not settings.as_is and (problems := list(mismatches(self._metrics, firsts, references))):
            raise InputError(f"{'; '.join(problems)}. To tune on the text as it is, add --as-is")

    def fit(self, reranker: Reranker) -> Weights:
        names = _tuned_names([one for line in self._lines for one in line.candidates if one.text.strip()])
        lists = [_eligible(line.candidates, names) for line in self._lines]
        values = [row for n, each in enumerate(lists, 1) for row in values_of(each, names, f"line {n:,}")]
        flat = [(line, one.text) for line, each in zip(self._lines, lists, strict=True) for one in each]
        texts, references = [text for _, text in flat], [line.references for line, _ in flat]
        scored = self._metrics.run_scorers([line.source for line, _ in flat], texts, references)
        metric = self._metrics.each(texts, references, scored=scored)[0]
        tuner = Tuner(np.array(values, float), np.array(list(map(len, lists))), metric)
        held_out = tuner.held_out()
        measured: dict[str, Any] = {"metric": tuner.title, "signature": metric.signature, "lines": len(lists)}
        measured.update(folds=FOLDS, **{**held_out._asdict(), "interval": list(held_out.interval)})
        return Weights(
            weights={name: float(f"{weight:.4g}") for name, weight in zip(names, tuner.fit(), strict=True)},
            models={name: model.portable_text() for name, model in reranker.models.items()},
            nbest=max(len(line.candidates) for line in self._lines),
            tuning=measured,
        )


def _tuned_names(candidates: Candidates) -> list[str]:
    """The scores that all candidates have.

    Of a log-probability, the sum is tuned, since the length then makes up for its bias. On held-out lines, that did
    better than the mean per token, or than both.
    """
    names = [name for name in candidates[0].scores if all(name in one.scores for one in candidates)]
    means = {name + PER_TOKEN for name in names} | ({"score"} if "model_score" in names else set())
    return [name for name in names if name not in means]


def _eligible(candidates: Candidates, names: list[str]) -> Candidates:
    """Those that some weights could put first."""
    least = min(flaws(one, names) for one in candidates)
    return [one for one in candidates if flaws(one, names) == least]
