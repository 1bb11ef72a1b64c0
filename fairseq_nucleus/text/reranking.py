"""Gives each candidate its scores, and orders a line's candidates by the weighted sum of those."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, List

from ..backports import removesuffix, zip
from ..errors import InputError, SettingsError
from ..files.candidates import Candidate
from ..files.lines import listed
from ..files.weights import Weights
from ..languages import Pair
from ..metrics.scorers import Scorer, function_named, is_function_name
from ..metrics.utilities import BUILT_IN, Utility, utility_named, utility_of
from ..metrics.writing_systems import words
from ..model import Model
from ..settings.limits import MAX_SAMPLES
from ..settings.rerank import MODEL_KINDS, ScoringSettings
from .model_scores import ModelScore

PER_TOKEN = "_per_token"  # A model gives two scores. The second has this after its name.
_MODEL_NAME = re.compile(rf"({'|'.join(MODEL_KINDS)})\d*")

Candidates = List[Candidate]  # of one line


class Reranker:
    """Its scores are those that the `settings` name, and any models and built-in utilities of the `stored` weights.

    A function is imported only if the settings name it.

    Args:
        functions: those that a program passed as objects, by the names that the settings have for them.
        writer: the model that writes the candidates, if that happens in this run.
    """

    def __init__(
        self,
        settings: ScoringSettings,
        stored: Weights | None,
        functions: Mapping[str, Any] | None = None,
        writer: Model | None = None,
    ) -> None:
        functions, named = functions or {}, settings.scores
        self.stored, self._writer = stored, writer
        self.scorers = {
            name: Scorer(functions.get(name) or function_named(name, "--scorer"), f"--scorer {name}")
            for name in named.scorer
        }
        for scorer in self.scorers.values():
            if scorer.needs_references:
                raise SettingsError(f"{scorer.name} needs references, so it can be a metric, but cannot rerank")
        of_file = [name for name in BUILT_IN if stored and name in stored.weights]
        self.utilities: dict[str, Utility] = {
            name: utility_of(functions[name], f"--utility {name}")
            if name in functions
            else utility_named(name, "--utility")
            for name in (*named.utility, *of_file)
        }
        self.models: dict[str, ModelScore] = {}
        self._open_models(settings)
        if stored is not None:
            weighted = {removesuffix(name, PER_TOKEN) for name in stored.weights}
            for name in {*self.models, *self.utilities, *self.scorers} - weighted:
                raise SettingsError(f"the weights have none for {name}, only for {listed(stored.weights)}: tune again")

    def _open_models(self, settings: ScoringSettings) -> None:
        """A model that the settings name takes the place of the weights file's for that score."""
        languages: Pair = settings.source_lang, settings.target_lang
        for kind in MODEL_KINDS:
            shared = settings.explicit("trust_checkpoint")
            if kind != "lm":
                shared["source_lang"], shared["target_lang"] = languages[::-1] if kind == "reverse" else languages
            for number, text in enumerate(getattr(settings.scores, kind), 1):
                self._open(kind if number == 1 else f"{kind}{number}", text, {**settings.running(), **shared}, None)
        of_file = self.stored.models if self.stored else {}
        for name, text in of_file.items():
            if not _MODEL_NAME.fullmatch(name):
                raise InputError(f"a weights file names its models forward, reverse, lm, lm2 and so on, got {name!r}")
            if name not in self.models:
                self._open(name, text, settings.running(), Path(settings.weights or "").parent)
        forward = [self._writer, *(one.model for one in self.models.values() if one.kind == "forward")]
        for known in (one.conventions for one in forward if one is not None):
            if known.translates and not any(languages):
                languages = known.source.language, known.target.language
        for model in self.models.values():
            model.check_languages(languages)

    def _open(self, name: str, text: str, shared: dict[str, Any], folder: Path | None) -> None:
        given = {key: value for key, value in shared.items() if value is not None}
        peers = [*filter(None, [self._writer]), *(one.model for one in self.models.values())]
        self.models[name] = ModelScore(name, text, given, folder, peers)

    @property
    def needs_source(self) -> bool:
        of_models = any(one.kind != "lm" for one in self.models.values())
        return of_models or bool(self.scorers) or any(one.reads_source for one in self.utilities.values())

    @property
    def files(self) -> list[Path]:
        """Those of its models that decide the results."""
        return [path for one in self.models.values() for path in one.model.files]

    @property
    def protected(self) -> list[Path]:
        """The files that no output may replace."""
        return [path for one in self.models.values() for path in one.model.parts()]

    def score(self, sources: Sequence[str], lists: Sequence[Candidates]) -> None:
        """Add its scores to those that the candidates have."""
        flat = [candidate for candidates in lists for candidate in candidates]
        texts = [candidate.text for candidate in flat]
        beside = [source for source, candidates in zip(sources, lists, strict=True) for _ in candidates]
        _add(flat, "length", (len(words(text)) for text in texts))
        for name, model in self.models.items():
            found = [one if one and math.isfinite(one[0]) else None for one in model(beside, texts)]
            _add(flat, name, (one and one[0] for one in found))
            _add(flat, name + PER_TOKEN, (one and one[0] / one[1] for one in found))
        for name, scorer in self.scorers.items():
            _add(flat, name, scorer(beside, texts))
        for name, utility in self.utilities.items():
            for source, candidates in zip(sources, lists, strict=True):
                if len(candidates) > MAX_SAMPLES:
                    raise InputError(f"--utility compares at most {MAX_SAMPLES:,} candidates, got {len(candidates):,}")
                _add(candidates, name, utility.agreement([one.text for one in candidates], source))

    def weights(self) -> dict[str, float]:
        """Without stored weights, log-probabilities per token add up, and any other score decides alone."""
        if self.stored is not None:
            return self.stored.weights
        others = [*self.utilities, *self.scorers]
        if len(others) + bool(self.models) > 1:
            raise SettingsError(
                f"{' and '.join([*self.models, *others])} are on different scales: give --weights, or --tune them"
            )
        return dict.fromkeys(others or [name + PER_TOKEN for name in self.models], 1.0)

    def ranked(self, candidates: Candidates, place: str) -> Candidates:
        """The best first, and equals in the order that they had."""
        weights = self.weights()
        if self.stored is None and self.models and all("score" in one.scores for one in candidates):
            weights = {"score": 1.0, **weights}
        for candidate, row in zip(candidates, values_of(candidates, weights, place), strict=True):
            candidate.total = math.fsum(weight * value for weight, value in zip(weights.values(), row, strict=True))
        return sorted(candidates, key=lambda one: (flaws(one, weights), -one.total))

    def log_counts(self) -> None:
        for model in self.models.values():
            model.log_counts()


def _add(candidates: Candidates, name: str, values: Iterable[float | None]) -> None:
    for candidate, value in zip(candidates, values, strict=True):
        candidate.scores[name] = value


def flaws(candidate: Candidate, names: Iterable[str]) -> tuple[bool, int]:
    """Whatever its total, a blank candidate comes after the others, and so does one that lacks a score."""
    return not candidate.text.strip(), sum(candidate.scores.get(name) is None for name in names)


def values_of(candidates: Candidates, names: Iterable[str], place: str) -> list[list[float]]:
    """Each candidate's scores of these names. One that could not be computed counts as the lowest of the line."""
    columns = []
    for name in names:
        if any(name not in one.scores and one.text.strip() for one in candidates):
            raise InputError(f"{place} lacks the score {name!r}, which has a weight: {_how_to_get(name)}")
        column = [one.scores.get(name) for one in candidates]
        lowest = min((value for value in column if value is not None), default=0.0)
        columns.append([lowest if value is None else value for value in column])
    return [[column[row] for column in columns] for row in range(len(candidates))]


def _how_to_get(name: str) -> str:
    if is_function_name(name):
        return "a weights file loads no code, so name that function yourself, as a scorer or a utility"
    if kind := _MODEL_NAME.fullmatch(removesuffix(name, PER_TOKEN)):
        return f"name its model with --{kind[1]}, or in the weights file"
    return "give candidates of the kind that the weights were made for, or tune again"
