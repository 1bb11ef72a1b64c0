"""One call of a search: from the beams of some requests to a `Frontier`, and from its ranking back to them."""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from .. import devices
from ..conventions import PAD
from ..errors import DecodingError
from ..prefix import Prefix
from ..rows import Rows
from ..rules.builtin import NO_TOKEN, RowsAnswer, forced_tokens, length_limits, repeated_ngrams
from ..rules.mask import TokenMask, reason_against
from ..runner.interface import Prediction
from ..search import Frontier
from . import beam
from .beam import Extensions
from .table import BeamTable, Prefixes


class SearchBatch:
    """Requests of one kind, and what the host knows of their prefixes before the model has run."""

    def __init__(self, table: BeamTable, uploads: devices.Uploads) -> None:
        self.table, self.params, self._uploads = table, table.requests[0].params, uploads
        params, entries, first = self.params, table.entries, table.requests[0]
        # A guide or a watcher may ask about any token.
        self.scoring = params.scoring._replace(best=None) if first.guide or first.watcher else params.scoring
        # A search sees each group of a beam as a sentence. `_places` has the request of each.
        self._places, widths = np.arange(len(entries)), table.widths
        if table.requests[0].group_of is not None:
            self._places, widths = _sort_into_groups(table)
        self._owners, self.prefixes = table.owners, Prefixes(table)
        self.rows = Rows(entries["number"][self._places], widths, uploads.device, uploads)
        params.widths.note(self.rows.count, len(entries))
        self._answers = self._builtin_answers()
        beams = self.prefixes.beams(entries["has_rules"])
        asked = [(request.rules_in_force, prefix) for request, prefixes in beams for prefix in prefixes]
        self._mask = TokenMask.of(self._answers, asked, self.rows.count, params.vocab_size, params.ends[0])
        self._moved = np.zeros(0)  # how far the rules have changed each of the mask's `changed_cells`
        self._scores, self._steps = table.rows.scores.astype(np.float32), entries["steps"][self._places]
        self._width = int((entries["context"] + entries["steps"]).max())
        self._tokens = self._skipped = None
        if params.search.reads_tokens or params.search.penalty is not None:
            self._tokens = self._frontier_tokens()
            self._skipped = (entries["unchosen"] + self._steps.max() - entries["steps"])[self._owners]
            uploads.stage(self._tokens, self._skipped)
        uploads.stage(*self._mask, self._scores)

    def _builtin_answers(self) -> list[RowsAnswer]:
        table, owners, ends = self.table, self._owners, self.params.ends
        entries, steps = table.entries, table.entries["steps"]
        answers = length_limits(owners, steps, entries["least"], entries["limit"], entries["free_end"], ends)
        if len(forcing := (steps < entries["forced"]).nonzero()[0]):
            tokens = np.full(len(entries), PAD)
            tokens[forcing] = [table.requests[place].forced[steps[place]] for place in forcing]
            answers.append(forced_tokens(tokens[owners]))
        if size := self.params.settings.no_repeat_ngram_size:
            answers.append(repeated_ngrams(table.rows.tokens, size, ends))
        if self.params.stored.names:
            answers += self.params.stored.for_rows(table.rows.tokens, steps[owners])
        return answers

    def _frontier_tokens(self) -> np.ndarray:
        """As `Frontier.tokens` has them: the start symbol in the first column, and the newest token in the last."""
        tokens, entries = self.table.rows.tokens[:, -self._width :].astype(np.int64), self.table.entries
        cells = np.arange(len(tokens)), (self._width - entries["context"] - entries["steps"])[self._owners]
        starts = tokens[cells]
        tokens[cells] = tokens[tokens == NO_TOKEN] = PAD
        tokens[:, 0] = starts
        return tokens

    def advance(self, prediction: Prediction) -> None:
        request, mask = self.table.requests[0], self._mask
        prediction = prediction.settled([mask.banned_cells, mask.kept_cells, mask.changed_cells])
        unruled = prediction.lprobs if request.watcher is None else prediction.lprobs.clone()
        frontier = self._frontier(prediction)
        if request.watcher is not None:
            request.watcher(request, frontier, unruled, self._reason_against)
        self._advance(frontier)

    def _reason_against(self, prefix: Prefix, token: int) -> str:
        rules = self.table.requests[self._owners[prefix.row]].rules_in_force
        return reason_against(self._answers, rules, prefix, token, self.params.vocab_size, self.params.ends[0])

    def _advance(self, frontier: Frontier) -> None:
        beam.advance(self.table, self.prefixes, self._rank(frontier))

    def _rank(self, frontier: Frontier) -> Extensions:
        """The candidates that the search keeps, for the requests that have not failed."""
        table = self.table
        ranked = self.params.select(frontier, int(table.entries["cap"].max()))
        is_present = ranked.scores > -math.inf
        for place in set(self._owners[ranked.has_nan].tolist()):
            request, is_present[self._places == place] = table.requests[place], False
            request.error = DecodingError(
                f"the model gave NaN for {request.name} at step {table.entries['steps'][place]}. "
                "If you use --fp16, try --bf16 or neither; otherwise check the checkpoint's weights"
            )
        scores, parents, tokens, token_scores, lprobs = (column[is_present] for column in ranked[:5])
        groups, model_scores = is_present.nonzero()[0], self._model_scores(parents, tokens, lprobs)
        no_progress = np.empty(len(groups), object)
        found = Extensions(
            self._places[groups], parents, tokens, token_scores, scores.astype(float), model_scores, no_progress
        )
        has_groups = len(self._places) > len(table.requests)
        return found.take(beam.take_turns(found.owners, groups, found.scores)) if has_groups else found

    def _model_scores(self, parents: np.ndarray, tokens: np.ndarray, lprobs: np.ndarray) -> np.ndarray:
        """Of these candidates, without what the rules have added to their `lprobs`."""
        scores, changed = self.table.rows.model_scores[parents] + lprobs, self._mask.changed_cells
        if len(changed):
            cells = parents * self.params.vocab_size + tokens
            places = changed.searchsorted(cells).clip(max=len(changed) - 1)
            scores -= np.where(changed[places] == cells, self._moved[places], 0)
        return scores

    def _frontier(self, prediction: Prediction) -> Frontier:
        params, uploads, lprobs = self.params, self._uploads, prediction.lprobs.contiguous()
        if params.settings.unk_penalty:
            lprobs[:, params.tgt_dict.unk()].sub_(params.settings.unk_penalty)
        self._moved = self._mask.change(lprobs, prediction.logit_offset if params.weakens_logits else None, uploads)
        sums_to_one = not (params.settings.unk_penalty or params.settings.lm_weight or len(self._moved))
        log_mass = self._mask.apply(lprobs, uploads, sums_to_one)
        return Frontier(
            rows=self.rows,
            lprobs=lprobs,
            scores=uploads.tensor(self._scores),
            tokens=_unread(self.rows.count, self._width) if self._tokens is None else uploads.tensor(self._tokens),
            eos=params.ends[0],
            prompt_lengths=_unread(self.rows.count) if self._skipped is None else uploads.tensor(self._skipped),
            seeds=self.table.entries["seed"][self._places] if params.search.draws else None,
            logit_offset=prediction.logit_offset,
            known_log_mass=log_mass,
            may_wait=devices.is_host(uploads.device),
            prompt_columns=self._width - 1 - int(self._steps.max()),
            other_ends=params.ends[1:],
            tag=params.tokens.tag,
            steps=self._steps,
            prefixes=self.prefixes,
            markers=params.tokens.markers,
        )


@lru_cache(maxsize=4096)
def _unread(*shape: int) -> Tensor:
    """A tensor on the meta device has a shape and no values, so a search that reads it after all gets an error."""
    return torch.empty(shape, dtype=torch.long, device="meta")


def _sort_into_groups(table: BeamTable) -> tuple[np.ndarray, np.ndarray]:
    """Sort each beam by its request's `group_of`. Returns the place of each group's request, and its width."""
    groups = []
    for place, (request, prefixes) in enumerate(Prefixes(table).beams()):
        group_of = request.group_of
        assert group_of is not None
        for _, group in groupby(sorted(prefixes, key=group_of), group_of):
            groups.append((place, [prefix.row for prefix in group]))
    table.keep_rows(np.concatenate([rows for _, rows in groups]))
    return np.array([place for place, _ in groups]), np.array([len(rows) for _, rows in groups])
