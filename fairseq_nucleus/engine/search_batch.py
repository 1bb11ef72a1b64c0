"""One call of a search: from the prefixes of some requests to a `Frontier`, and from its ranking back to them."""

from __future__ import annotations

import math
from itertools import groupby, islice

import numpy as np
import torch
from torch import Tensor

from .. import devices
from ..backports import zip
from ..conventions import PAD
from ..errors import DecodingError
from ..prefix import Prefix
from ..rows import Rows
from ..rules.mask import TokenMask
from ..runner.interface import Prediction
from ..search import Frontier
from . import beam
from .request import Request


class SearchBatch:
    """The requests of one call of a search, and what the host knows of their prefixes before the model has run."""

    def __init__(self, requests: list[Request], uploads: devices.Uploads) -> None:
        self.requests, self._params, self._uploads = requests, requests[0].params, uploads
        search = self._params.search
        # A search sees each of its own groups as a sentence.
        self._owners, widths = requests, [len(request.beam) for request in requests]
        if requests[0].group_of is not None:
            groups = [(r, len(list(group))) for r in requests for _, group in groupby(r.beam, r.group_of)]
            self._owners, widths = [request for request, _ in groups], [width for _, width in groups]
        numbers, self._steps, self._seeds = np.array([(r.number, r.steps, r.seed) for r in self._owners]).T
        self.rows = Rows(numbers, np.array(widths), uploads.device, uploads)
        self._prefixes = [prefix for request in requests for prefix in request.beam]
        beams = [(request.rules_in_force, request.beam) for request in requests]
        self._mask = TokenMask.of(beams, self._params.vocab_size, self._params.ends[0])
        self._moved: dict[int, float] = {}  # by cell, how far the rules have changed a log-probability
        self._scores = np.array([prefix.score for prefix in self._prefixes], np.float32)
        self._width = max(1 + len(request.prompt) + request.steps for request in requests)
        self._tokens = self._skipped = None
        if search.reads_tokens or search.penalty is not None:
            self._tokens = _right_aligned(self._prefixes, self._width)
            forced = [len(request.forced) - request.forced.count(PAD) for request in self._owners]
            self._skipped = (forced + self._steps.max() - self._steps).repeat(widths)
            uploads.stage(self._tokens, self._skipped)
        uploads.stage(*self._mask, self._scores)

    def advance(self, prediction: Prediction) -> None:
        watched = [request for request in self.requests if request.watcher is not None]
        unruled = prediction.lprobs.clone() if watched else prediction.lprobs
        frontier = self._frontier(prediction)
        for request in watched:
            assert request.watcher is not None
            request.watcher(request, frontier, unruled)
        self._advance(frontier)

    def _advance(self, frontier: Frontier) -> None:
        for request, ranked in self._rank(frontier).items():
            beam.advance(request, ranked)

    def _rank(self, frontier: Frontier) -> dict[Request, list[Prefix]]:
        """The candidates that the search keeps, for each request that has not failed."""
        ranked = self._params.select(frontier, max(request.caps[0] for request in self.requests))
        for owner in self.rows.groups_on_host[ranked.has_nan].tolist():
            request = self._owners[owner]
            request.error = DecodingError(
                f"the model gave NaN for {request.name} at step {request.steps}. "
                "If you use --fp16, try --bf16 or neither; otherwise check the checkpoint's weights"
            )
        present = ranked.scores > -math.inf
        scores, rows, tokens, token_scores, model_lprobs = (column[present].tolist() for column in ranked[:5])
        if self._moved:
            model_lprobs = list(map(self._model_lprob, rows, tokens, model_lprobs))
        candidates = map(Prefix, [self._prefixes[row] for row in rows], tokens, scores, token_scores, model_lprobs)
        by_request: dict[Request, list[list[Prefix]]] = {request: [] for request in self.requests}
        for request, count in zip(self._owners, present.sum(1).tolist(), strict=True):
            by_request[request].append(list(islice(candidates, count)))
        return {
            request: groups[0] if len(groups) == 1 else beam.take_turns(groups)
            for request, groups in by_request.items()
            if request.error is None
        }

    def _model_lprob(self, row: int, token: int, lprob: float) -> float:
        return lprob - self._moved.get(row * self._params.vocab_size + token, 0)

    def _frontier(self, prediction: Prediction) -> Frontier:
        params, uploads, lprobs = self._params, self._uploads, prediction.lprobs.contiguous()
        if params.settings.unk_penalty:
            lprobs[:, params.tgt_dict.unk()].sub_(params.settings.unk_penalty)
        self._moved = self._mask.change(lprobs, prediction.logit_offset if params.weakens_logits else None, uploads)
        sums_to_one = not (params.settings.unk_penalty or params.settings.lm_weight or self._moved)
        log_mass = self._mask.apply(lprobs, uploads, sums_to_one)
        # A tensor on the meta device has a shape and no values, so a search that reads it after all gets an error.
        unread: Tensor = torch.empty(self.rows.count, self._width, dtype=torch.long, device="meta")
        return Frontier(
            rows=self.rows,
            lprobs=lprobs,
            scores=uploads.tensor(self._scores),
            tokens=unread if self._tokens is None else uploads.tensor(self._tokens),
            eos=params.ends[0],
            prompt_lengths=unread[:, 0] if self._skipped is None else uploads.tensor(self._skipped),
            seeds=self._seeds if params.search.draws else None,
            logit_offset=prediction.logit_offset,
            known_log_mass=log_mass,
            patient=devices.is_host(uploads.device),
            given=self._width - 1 - int(self._steps.max()),
            other_ends=params.ends[1:],
            tag=params.tokens.tag,
            steps=self._steps,
            prefixes=self._prefixes,
            markers=params.tokens.markers,
        )


def _right_aligned(prefixes: list[Prefix], width: int) -> np.ndarray:
    """As `Frontier.tokens` has them: the start symbol in the first column, and the newest token in the last."""
    tokens = np.full((len(prefixes), width), PAD)
    for row, prefix in zip(tokens, prefixes, strict=True):
        row[0], row[width + 1 - len(prefix.tokens) :] = prefix.tokens[0], prefix.tokens[1:]
    return tokens
