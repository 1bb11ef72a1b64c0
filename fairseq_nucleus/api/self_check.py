"""`check`: our beam search against fairseq's own, on made-up sentences."""

from __future__ import annotations

import platform
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import fairseq
import torch
from fairseq.data import Dictionary
from fairseq.data.data_utils import collate_tokens
from fairseq.models.transformer import TransformerModel, base_architecture
from fairseq.sequence_generator import SequenceGenerator
from fairseq.tasks.translation import TranslationTask

from .. import devices
from ..backports import removeprefix, zip
from ..conventions import SpecialTokens
from ..errors import DecodingError
from ..model import Model, load_models, on_its_device
from ..plugin.generator import NucleusGenerator
from ..plugin.samples import Call
from ..plugin.tasks import frame_stock
from ..runner.choice import runner_for
from ..runner.native import kernels
from ..settings.decode import CheckSettings, DecodeSettings
from ..settings.option import refuse_without
from ..version import __version__

_BEAM, _OUTPUT_TOKENS, _BATCH, _MOST_BATCHES, _STOCK_SECONDS = 5, 20, 16, 32, 20
_VOCABULARY = 16_000
# Of a mean log-probability: two searches that part at a tie end this close.
_ROUNDING = {torch.float32: 1e-4, torch.float16: 0.05, torch.bfloat16: 0.2}


def self_check(name: str | None, settings: CheckSettings, show: Callable[[str, str], None]) -> None:
    device = devices.choose(settings.device.cpu)
    show("fairseq_nucleus", __version__)
    show("libraries", f"fairseq {fairseq.__version__}, torch {torch.__version__}, Python {platform.python_version()}")
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} threads"
    show("device", f"{device.type} ({hardware}), {platform.system()} {platform.machine()}")
    if devices.is_host(device):
        show("CPU kernels", kernels.status())
    models, sources, words = _random_model(settings) if name is None else _load(name, settings)
    dtype = next(models[0].parameters()).dtype
    show("model", f"{name or 'a random base Transformer'}, {removeprefix(str(dtype), 'torch.')}")
    show("path", runner_for(models).description)

    limits: dict[str, Any] = {"beam_size": _BEAM, "min_len": _OUTPUT_TOKENS, "max_len_b": _OUTPUT_TOKENS}
    ours = NucleusGenerator(models, words, no_stored_rules=True, **limits)
    stock = SequenceGenerator(models, words, **limits)
    tokens = SpecialTokens.of(models[0])
    frame_stock(stock, tokens if len(tokens.ends) < 2 else SpecialTokens(), force_bos=False)
    draw = torch.Generator().manual_seed(0)
    warm_up = _made_up(1, sources, tokens, draw, device)
    _by_stock(stock, warm_up)
    next(ours.stream([warm_up]))

    calls: list[Call] = []
    expected: list[tuple[list[int], float]] = []
    start = time.perf_counter()
    while (left := (settings.sentences or _BATCH * _MOST_BATCHES) - len(expected)) > 0:
        calls.append(_made_up(min(left, _BATCH), sources, tokens, draw, device))
        expected += _by_stock(stock, calls[-1])
        if settings.sentences is None and time.perf_counter() - start > _STOCK_SECONDS * 0.7:
            break
    middle = time.perf_counter()
    found = [_best(hypotheses) for results in ours.stream(calls) for hypotheses in results]
    end, size = time.perf_counter(), len(calls[0].sample["id"])

    pairs = list(zip(found, expected, strict=True))
    equal = sum(ours[0] == theirs[0][-len(ours[0]) :] for ours, theirs in pairs)
    wrong = sum(not abs(ours[1] - theirs[1]) <= _ROUNDING[dtype] for ours, theirs in pairs)
    ties = f", {len(pairs) - equal} part at a tie" if equal < len(pairs) and not wrong else ""
    show("beam search", f"{equal} of {len(pairs)} outputs equal fairseq's{ties}")
    show(
        "speed",
        f"{(middle - start) / (end - middle):.1f}x fairseq's, at beam {_BEAM} and batches of {size}",
    )
    if wrong:
        raise DecodingError(
            f"{wrong} of {len(pairs)} outputs score unlike fairseq's: please report this, with the lines above"
        )


def _random_model(settings: CheckSettings) -> tuple[list[Any], Any, Any]:
    refuse_without("a MODEL", {**settings.model.explicit(), **settings.explicit("user_dir")})
    words, args = Dictionary(), Namespace(share_all_embeddings=False)
    for number in range(_VOCABULARY - len(words)):
        words.add_symbol(str(number))
    base_architecture(args)
    torch.manual_seed(0)
    model = TransformerModel.build_model(args, TranslationTask(None, words, words))
    for layer in model.encoder.layers:
        layer.can_use_fastpath = False
    return [on_its_device(model, settings.device).eval()], words, words


def _load(name: str, settings: CheckSettings) -> tuple[list[Any], Any, Any]:
    """The fairseq models, and the two dictionaries. A language model has none for a source."""
    model = Model(name, DecodeSettings.read({**settings.model.explicit(), **settings.device.explicit()}))
    # fairseq's own search needs the weights as they are stored, which `Model.load` would let a runner free.
    conventions, models = model.conventions, load_models(model.folder, DecodeSettings.read(settings.device.explicit()))
    return models, None if conventions.continues else conventions.source.dictionary, conventions.target.dictionary


def _made_up(count: int, sources: Any, tokens: SpecialTokens, draw: torch.Generator, device: torch.device) -> Call:
    """Frequent words in no order. fairseq's search can give a language model no more than one first token."""
    if sources is None:
        first = torch.randint(4, 20, (1, 1), generator=draw).to(device)
        sample = {"id": torch.arange(1), "net_input": {"src_tokens": first, "src_lengths": first.new_ones(1)}}
        return Call(sample, None if tokens.reads_start else first, int(first))
    lengths = torch.randint(8, 24, (count,), generator=draw).sort(descending=True).values
    rows = [
        torch.randint(4, min(2000, len(sources) // 2 + 4), (length,), generator=draw) for length in lengths.tolist()
    ]
    for row in rows:
        row[-1] = sources.eos()
    inputs = {"src_tokens": collate_tokens(rows, sources.pad(), left_pad=True), "src_lengths": lengths}
    return Call({"id": torch.arange(count), "net_input": {name: value.to(device) for name, value in inputs.items()}})


def _by_stock(generator: Any, call: Call) -> list[tuple[list[int], float]]:
    return list(map(_best, generator.generate(None, call.sample, bos_token=call.bos_token)))


def _best(hypotheses: list[dict[str, Any]]) -> tuple[list[int], float]:
    return hypotheses[0]["tokens"].tolist(), float(hypotheses[0]["score"])
