"""`decode --rerank`: a sentence's n best are put in the reranker's order, once they have their terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..backports import removesuffix, zip
from ..errors import SettingsError
from ..files.candidates import OWN_SCORES, Candidate
from ..files.weights import Weights
from ..metrics.scorers import is_function_name
from ..model import Model
from ..settings.decode import DecodeSettings, DeviceSettings
from ..settings.rerank import ScoringSettings
from .records import Record
from .reranking import PER_TOKEN, Reranker
from .work import Choose


class Chooser(Reranker):
    """The `model` writes the candidates. It also scores them, if the weights file names the same checkpoints."""

    def __init__(self, model: Model, settings: DecodeSettings) -> None:
        asked = settings.output.reranking
        named = {"weights": asked.rerank, "scorer": asked.rerank_scorer, "utility": asked.rerank_utility}
        scoring = ScoringSettings.read({**named, **settings.explicit("int8", *DeviceSettings.declared())})
        stored = Weights.read(str(asked.rerank))
        super().__init__(scoring, stored, writer=model)
        self._has_warned = False
        known = {*OWN_SCORES, "length", *self.models, *self.utilities, *self.scorers}
        for name in (name for name in stored.weights if removesuffix(name, PER_TOKEN) not in known):
            if is_function_name(name):
                raise SettingsError(
                    f"{asked.rerank} has a weight for {name}, and a weights file loads no code: "
                    f"add --rerank-scorer {name}, or --rerank-utility {name}"
                )
            raise SettingsError(f"{asked.rerank} has a weight for {name}, but names no model that gives that score")

    def __call__(self, needs: Sequence[Choose]) -> list[Record]:
        lists = [
            [Candidate(entry.text, {name: getattr(entry, name) for name in OWN_SCORES}) for entry in need.record.nbest]
            for need in needs
        ]
        self.score([need.source.input.text for need in needs], lists)
        if not self._has_warned and any(None in one.scores.values() for each in lists for one in each):
            self._has_warned = True
            self.log_counts()
        return [self._reordered(need, candidates) for need, candidates in zip(needs, lists, strict=True)]

    def _reordered(self, need: Choose, candidates: list[Candidate]) -> Record:
        """The trace gets the length and the score of the chosen output. Its other fields describe the search."""
        entries = dict(zip(map(id, candidates), need.record.nbest, strict=True))
        ranked = self.ranked(candidates, f"line {need.source.line_id + 1:,}")
        nbest = [replace(entries[id(one)], scores=one.scores, total=one.total) for one in ranked]
        best = nbest[0]
        trace = {**(need.record.trace or {}), "length": len(best.token_ids or ()) - 1, "model_score": best.model_score}
        return replace(need.record, text=best.text, score=best.score, nbest=nbest, trace=trace)
