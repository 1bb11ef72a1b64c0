"""Source attention of finished hypotheses. Reading them again keeps attention weights out of the loop."""

from __future__ import annotations

from typing import Any

import torch
from fairseq import utils
from fairseq.data.data_utils import collate_tokens
from torch import Tensor

from ..backports import zip
from ..conventions import SpecialTokens
from ..decoders.general import GeneralDecoder, encode, reorder_encoded
from ..decoders.interface import on_device
from ..errors import SettingsError
from .batch import PAD, Batch


def add_alignments(
    models: list[Any],
    batch: Batch,
    results: list[list[dict[str, Any]]],
    kind: str,
    eos: int,
    special: SpecialTokens,
) -> None:
    """Fill in each hypothesis's "attention" [source, target] and "alignment", as fairseq's generator does."""
    sources, device = batch.source.get("src_tokens"), next(models[0].parameters()).device
    if sources is None or sources.is_floating_point():
        raise SettingsError("--print-alignment and --replace-unk need a text source")
    extract = utils.extract_hard_alignment if kind == "hard" else utils.extract_soft_alignment
    for sentence, hypotheses in enumerate(results):
        # One sentence at a time, without padding: an LSTM moves it to the other side, and misplaces its weights.
        source = sources[sentence][sources[sentence] != PAD]
        alone = {**batch.part(sentence, sentence + 1).source, "src_tokens": source[None]}
        alone = on_device(alone, device)
        lead = source.new_tensor([batch.context[0, 0], *batch.forced[sentence, : batch.tags]])
        previous = collate_tokens([torch.cat([lead, h["tokens"][:-1]]) for h in hypotheses], PAD).to(device)
        # The alignment counts the tokens that the user gave and sees, which tags are not.
        stop = len(source) - len(special.after_source) + special.drops_source_end
        untagged = slice(len(special.before_source), stop)
        own = source[untagged].cpu().clone()
        own[-1] = eos if special.drops_source_end else own[-1]
        copies = torch.zeros(len(hypotheses), dtype=torch.long, device=device)
        each = [_attention(m, previous, reorder_encoded(m, encode(m, alone), copies)) for m in models]
        for hypothesis, weights in zip(hypotheses, torch.stack(each).mean(0), strict=True):
            tokens = hypothesis["tokens"].cpu()
            hypothesis["attention"] = weights[batch.tags :][: len(tokens), untagged].T.to(batch.home)
            hypothesis["alignment"] = extract(hypothesis["attention"].T.cpu(), own, tokens, PAD, eos)


def _attention(model: Any, previous: Tensor, encoded: Any) -> Tensor:
    """[N, target, source]"""
    options: dict[str, Any] = {}
    if getattr(model, "full_context_alignment", False):
        options = {name: getattr(model, name) for name in ("alignment_layer", "alignment_heads")}
        options["full_context_alignment"] = True
    # Some decoders were told at load time that no attention would be needed.
    silent = [module for module in model.modules() if not getattr(module, "need_attn", True)]
    for module in silent:
        module.need_attn = True
    try:
        with GeneralDecoder(model, "").any_number_of_rows():
            output = model.decoder.forward(previous, encoder_out=encoded, **options)
    finally:
        for module in silent:
            module.need_attn = False
    weights = output[1] if len(output) > 1 else None
    weights = weights.get("attn") if isinstance(weights, dict) else weights
    weights = weights[0] if isinstance(weights, list) else weights
    if weights is None:
        raise SettingsError(
            f"--print-alignment and --replace-unk need source attention, which {type(model).__name__} does not give"
        )
    return weights.float()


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
