"""Source attention of finished hypotheses. Reading them again keeps attention weights out of the loop."""

from __future__ import annotations

from typing import Any

import torch
from fairseq import utils
from fairseq.data.data_utils import collate_tokens
from torch import Tensor

from ..backports import zip
from ..conventions import PAD
from ..errors import SettingsError
from ..runner.interface import Source
from ..runner.source_attention import models_attention
from .request import Request


def add_alignments(request: Request) -> None:
    """Give each hypothesis its "attention" [source, target] and "alignment", as fairseq's generator does."""
    params, source, hypotheses = request.params, request.source, request.hypotheses
    if not source.tokens:
        raise SettingsError("--print-alignment and --replace-unk need a text source")
    special = params.tokens
    lead = (request.context[0], *request.forced[: params.tags])
    previous = collate_tokens([torch.tensor(lead + h.tokens[:-1]) for h in hypotheses], PAD)
    # The alignment counts the tokens that the user gave and sees, which tags are not.
    stop = len(source.tokens) - len(special.after_source) + special.drops_source_end
    untagged = slice(len(special.before_source), stop)
    shown = torch.tensor(source.tokens[untagged])
    shown[-1] = special.end if special.drops_source_end else shown[-1]
    extract = (
        utils.extract_hard_alignment if params.settings.print_alignment == "hard" else utils.extract_soft_alignment
    )
    each = [_attention(model, source, previous) for model in params.models]
    for hypothesis, weights in zip(hypotheses, torch.stack(each).mean(0).cpu(), strict=True):
        tokens = torch.tensor(hypothesis.tokens)
        weights = weights[params.tags :][: len(tokens), untagged]
        hypothesis.extras.update(attention=weights.T, alignment=extract(weights, shown, tokens, PAD, special.end))


def _attention(model: Any, source: Source, previous: Tensor) -> Tensor:
    weights = models_attention(model, source, previous)
    if weights is None:
        raise SettingsError(
            f"--print-alignment and --replace-unk need source attention, which {type(model).__name__} does not give"
        )
    return weights


def replace_unknowns(
    tokens: Any, source: list[str], alignment: Any, replacements: dict[str, str], dictionary: Any, ignored: Any
) -> str:
    """The symbols of `tokens`, with the aligned source symbol, or its replacement, for each <unk>."""
    aligned = {target: source[place] for place, target in alignment if place < len(source)}
    words = []
    for place, token in enumerate(tokens):
        if token == dictionary.unk() and place in aligned:
            words.append(replacements.get(aligned[place], aligned[place]))
        else:
            words.append(dictionary.string(token[None], extra_symbols_to_ignore=ignored))
    return " ".join(filter(None, words))
