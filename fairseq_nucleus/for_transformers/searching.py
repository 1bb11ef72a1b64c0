"""Our engine as the `custom_generate` of transformers' `generate`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor
from transformers import generation

from .. import baselines  # noqa: F401  (It registers the other samplers.)
from ..backports import cache, zip
from ..conventions import BOS, PAD, SpecialTokens
from ..engine.building import build_search
from ..engine.engine import Engine
from ..engine.params import SearchParams
from ..engine.request import Request
from ..engine.shared import SharedEngine
from ..errors import NucleusError, SettingsError
from ..prefix import Prefix
from ..rules.protocol import End
from ..runner.interface import Runner, Source
from ..settings.generator import PenaltySettings
from ..settings.limits import MAX_COUNT
from ..settings.option import refuse_without
from ..settings.registry import SearchKeywords
from ..settings.search import SearchSettings
from .runner import ModelInputs, TokenIds, TransformersRunner

# `generate` has arguments of its own for the lengths, the bans and the number of results.
_TAKEN = (
    *("search", "beam", "sampling", "seed", "temperature", "unnormalized", "lenpen"),
    *("diverse_beam_groups", "diverse_beam_strength", "diversity_rate"),
)
_NOT_SERVED = ("do_sample", "output_scores", "output_logits", "output_attentions", "output_hidden_states")
# These processors expect each sentence to keep the same rows.
_BOUND_TO_ROWS = ("PrefixConstrained", "EncoderRepetition", "EncoderNoRepeat", "ClassifierFreeGuidance", "SynthID")


def search(name: str, tokenizer: Any = None, **settings: Any) -> Callable[..., Any]:
    """For `model.generate(..., custom_generate=search("dynamic-beam", search_p=0.8))`.

    The `settings` are those of `decode` that say how to search. Consensus decoding and `stop_strings` read text
    with the `tokenizer`, which by default is the one that is stored with the model.
    """
    asked = SearchSettings.read({"search": name, **settings})
    taken = {*_TAKEN, *SearchKeywords.declared(), *PenaltySettings.declared()}
    others = {other: value for other, value in asked.explicit().items() if other not in taken}
    refuse_without("decode. Here, generate has its own arguments for lengths, bans and the number of results", others)

    def generate(
        model: Any,
        input_ids: Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        stop_strings: str | list[str] | None = None,
        **more: Any,
    ) -> Any:
        """transformers hands over `stop_strings` because they are named here. It never hands over its `tokenizer`."""
        _check_call(model, generation_config, logits_processor, more)
        criteria, reader = list(stopping_criteria), tokenizer
        if reader is None and (stop_strings or asked.samples):
            reader = _stored_tokenizer(model.name_or_path)
        if stop_strings:
            criteria.append(generation.StopStringCriteria(reader, stop_strings))
        inputs = ModelInputs(input_ids, more, torch.arange(len(input_ids), device=input_ids.device))
        return _CustomGenerate(model, inputs, logits_processor, criteria, generation_config).run(asked, reader)

    return generate


@cache
def _stored_tokenizer(model: str) -> Any:
    with suppress(OSError, ValueError):
        tokenizer = transformers.AutoTokenizer.from_pretrained(model, local_files_only=True, trust_remote_code=False)
        if len(tokenizer) > len(tokenizer.added_tokens_decoder) + 1:  # Without its files, transformers makes up a stub.
            return tokenizer
    raise SettingsError(
        "consensus and stop_strings read text, and no tokenizer lies with this model: give search() one"
    )


def _check_call(model: Any, config: Any, processors: Sequence[Any], arguments: dict[str, Any]) -> None:
    if tuple(map(int, transformers.__version__.split(".")[:2])) < (5, 3):
        raise NucleusError(f"our searches need transformers 5.3 or later, not {transformers.__version__}: upgrade it")
    for name in (name for name in _NOT_SERVED if getattr(config, name)):
        advice = ", and give search() sampling=True to draw samples" if name == "do_sample" else ""
        raise SettingsError(f"our searches do not serve {name}: pass {name}=False to generate{advice}")
    for name in (type(processor).__name__ for processor in processors):
        if any(part in name for part in _BOUND_TO_ROWS):
            raise SettingsError(f"{name} needs a fixed number of beams, which our searches do not keep")
    caches = [value for value in arguments.values() if hasattr(value, "reorder_cache")]
    if any(one.is_compileable or one.get_seq_length() for one in caches):
        raise SettingsError("our searches need an empty, dynamic cache")
    if config.eos_token_id is None:
        raise SettingsError("our searches need an eos_token_id: to forbid the end, set min_new_tokens")


class _Params(SearchParams):
    def __init__(self, runner: Runner, *arguments: Any, **keywords: Any) -> None:
        self._runner = runner
        super().__init__(*arguments, **keywords)

    def new_runner(self, verifies: bool = True) -> Runner:
        return self._runner


class _Criteria(NamedTuple):
    """A rule that ends an output where the caller's own stopping criteria say so."""

    criteria: list[Any]
    prompt: Tensor  # [T]
    ids: TokenIds

    def after_prompt(self, output: Sequence[int]) -> Tensor:
        return torch.cat([self.prompt, self.prompt.new_tensor(list(map(self.ids.theirs, output)))])

    def stop(self, output: Sequence[int]) -> bool:
        return bool(output) and any(stops(self.after_prompt(output)[None], None) for stops in self.criteria)

    def __call__(self, prefix: Prefix) -> End | None:
        return End() if self.criteria and self.stop(prefix.output) else None


class _CustomGenerate:
    def __init__(self, model: Any, inputs: ModelInputs, processors: Any, criteria: Any, config: Any) -> None:
        self._model, self._inputs, self._config = model, inputs, config
        ends = config._eos_token_tensor.tolist()
        self._ids = ids = TokenIds(model.config.get_text_config(decoder=True).vocab_size, ends[0])
        self._runner = TransformersRunner(model, ids, inputs, processors, config.max_length)
        self._tokens = SpecialTokens(
            reads_start=model.config.is_encoder_decoder, absent=(BOS, PAD, ids.unk()), ends=tuple(map(ids.ours, ends))
        )
        built_in = (generation.MaxLengthCriteria, generation.EosTokenCriteria)
        self._criteria = [one for one in criteria if not isinstance(one, built_in)]

    def run(self, asked: SearchSettings, tokenizer: Any) -> Any:
        params, config = self._params(asked, tokenizer), self._config
        # transformers has repeated each input for its own beams.
        rows = range(0, len(self._inputs.ids), max(config.num_beams, config.num_return_sequences))
        criteria = [_Criteria(self._criteria, self._inputs.ids[row], self._ids) for row in rows]
        requests = [self._request(params, *each) for each in zip(range(len(rows)), rows, criteria, strict=True)]
        next(SharedEngine(lambda: Engine(self._runner)).run_in_order(iter([requests])))
        sequences, scores = [], []
        for request, rule in zip(requests, criteria, strict=True):
            # A search that prunes may find fewer than were asked for. The last then fills their places.
            for place in range(config.num_return_sequences):
                hypothesis = request.hypotheses[min(place, len(request.hypotheses) - 1)]
                output = hypothesis.tokens[:-1]
                is_forced = len(output) >= request.limit or rule.stop(output)
                sequences.append(rule.after_prompt(output if is_forced else hypothesis.tokens))
                scores.append(hypothesis.score)
        padded = torch.nn.utils.rnn.pad_sequence(sequences, True, int(config._pad_token_tensor))
        if not config.return_dict_in_generate:
            return padded
        has_encoder = self._model.config.is_encoder_decoder
        kind = generation.GenerateBeamEncoderDecoderOutput if has_encoder else generation.GenerateBeamDecoderOnlyOutput
        return kind(sequences=padded, sequences_scores=torch.tensor(scores, device=padded.device))

    def _params(self, asked: SearchSettings, tokenizer: Any) -> SearchParams:
        config, count = self._config, self._config.num_return_sequences
        values = {"seed": 1, "min_len": 0, "nbest": count, "max_len_b": config.max_length - self._inputs.ids.shape[1]}
        if asked.draws or config.num_beams > 1:
            values["beam"] = asked.samples or (count if asked.draws else config.num_beams)
        if config.length_penalty is not None and not asked.generator.unnormalized:
            values["lenpen"] = config.length_penalty
        settings = SearchSettings.read({**values, "search_max_rows": MAX_COUNT, **asked.explicit()})
        settings.check()
        chosen, common = build_search([self._model], self._ids, settings)
        if chosen.looks_ahead or chosen.reads_source:
            raise SettingsError(f"--search {asked.search}, as it is set, needs an imported model")

        def text_of(symbols: str) -> str:
            return tokenizer.decode(list(map(int, symbols.split())), skip_special_tokens=True)

        return _Params(self._runner, [self._model], self._ids, chosen, common, self._tokens, text_of=text_of)

    def _request(self, params: SearchParams, number: int, row: int, criteria: _Criteria) -> Request:
        has_encoder, prompt = self._tokens.reads_start, list(map(self._ids.ours, criteria.prompt.tolist()))
        mask = self._inputs.arguments.get("decoder_attention_mask" if has_encoder else "attention_mask")
        if mask is not None and mask.shape[1] == len(prompt):
            prompt = [token if is_real else PAD for token, is_real in zip(prompt, mask[row].tolist(), strict=True)]
        start = prompt.pop(0) if has_encoder else None
        source, name = Source([], self._inputs.arguments, row), f"sequence {number} of the batch"
        return params.request(number, name, source, len(prompt), prompt=prompt, start=start, own_rules=[criteria])
