"""Completes a request whose search is over: its n-best list, the order and alignments of that, and its trace."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterable
from typing import Any

from ..backports import zip
from ..errors import DecodingError, InputError
from ..rules.builtin import AllowedByFunction
from .alignment import add_alignments
from .request import Hypothesis, Request

TRACE_FORMAT = 1


def needs_filling(request: Request) -> bool:
    """A list that pruning has left short gets a pass without pruning. This sets that up, and later joins the two."""
    params, pruned = request.params, request.before_filling
    if pruned is None:
        if request.error or request.watcher or not (params.fills_nbest and 0 < len(request.hypotheses) < params.nbest):
            return False
        request.before_filling, request.params = copy.copy(request), params.unpruned
        request.hypotheses, request.guide, request.caps = [], None, request.params.caps
        return True
    # The search's own stay first, whatever the others score. Those must meet the same terms and bans.
    known = {hypothesis.tokens for hypothesis in pruned.hypotheses}
    are_sound = request.error is None and set(request.unmet) <= set(pruned.unmet)
    more = [hypothesis for hypothesis in request.hypotheses if are_sound and hypothesis.tokens not in known]
    work = {"rows": request.rows, "all_forward_passes": request.all_forward_passes}
    vars(request).update(vars(pruned), hypotheses=[*pruned.hypotheses, *more][: params.nbest], **work)
    return False


def conclude(request: Request) -> None:
    params = request.params
    if not request.hypotheses:
        has_rules = params.stored.names or params.rules or any(isinstance(r, AllowedByFunction) for r in request.rules)
        rules = "--min-len" + (", --no-repeat-ngram-size and the rules" if has_rules else " and --no-repeat-ngram-size")
        raise DecodingError(
            f"no hypothesis for {request.name} has any probability: the model rules out a token that "
            f"--force-bos or --prefix-size forces, or all that {rules} allow"
        )
    if params.search.agreement is not None:
        request.hypotheses = _by_agreement(request)
    if params.settings.print_alignment:
        add_alignments(request)
    best = request.hypotheses[0]
    request.trace = {
        "id": request.id,
        "rows": request.rows,
        "passes": request.all_forward_passes,
        "widths": best.widths,
        "max_rank": best.max_rank,
        "exact": request.best_missed <= best.score if params.can_prove and request.guide is None else None,
        "model_score": best.model_score + params.settings.unk_penalty * best.tokens.count(params.tgt_dict.unk()),
        "length": len(best.tokens) - 1,
        "limit": request.limit - params.tags,
        **({} if request.requirements is None else {"guided": request.guide is not None, "unmet": request.unmet}),
        "format": TRACE_FORMAT,
    }


def _by_agreement(request: Request) -> list[Hypothesis]:
    """The best distinct texts. Of equals, the one that the model scores higher comes first."""
    params, samples = request.params, request.hypotheses
    texts = [request.text_of(sample.tokens[:-1]) for sample in samples]
    search = params.search
    agreements = search.agreement(texts, request.source_text) if search.reads_source else search.agreement(texts)
    distinct: dict[str, Hypothesis] = {}
    for text, sample, agreement in zip(texts, samples, agreements, strict=True):
        sample.extras["agreement"] = agreement
        distinct.setdefault(text, sample)
    return sorted(distinct.values(), key=lambda sample: -sample.extras["agreement"])[: params.settings.nbest]


def write_trace(path: str, records: Iterable[dict[str, Any]], append: bool) -> None:
    try:
        with open(path, "a" if append else "w", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)
    except OSError as error:
        raise InputError(f"--search-trace must be a writable file, got {path!r}: {error.strerror}") from None
