"""Score a system's output, as plain lines or as fairseq-generate printed it."""

from __future__ import annotations

import argparse
import logging
from typing import Any

from ..errors import InputError, SettingsError
from ..metrics import Metrics
from ..metrics.choice import OF_PROMPTS, OF_THE_WRITER
from ..pipeline.hypotheses import read_hypotheses
from ..pipeline.options import READING
from ..pipeline.text import STANDARD_STREAM, TextFile, read_pairs
from ..rules import add_flags, flag, given, need

logger = logging.getLogger("fairseq_nucleus")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-i", "--input", default=STANDARD_STREAM, help="the outputs (default: standard input)")
    parser.add_argument("--reference", help="one raw reference, or human continuation, a line")
    parser.add_argument("--reference-field", help="the references are JSON Lines, and this key holds the text")
    parser.add_argument("--prompt", help="one prompt a line, which the outputs continue")
    parser.add_argument("--prompt-field", help="the prompts are JSON Lines, and this key holds the text")
    parser.add_argument("--model", help="the language model that wrote the outputs, for greedy-ratio and sr")
    parser.add_argument("--cpu", action="store_true", help="run the metrics' models there, even if there is a GPU")
    Metrics.add_flags(parser, "bleu chrf")
    add_flags(parser, "input", READING)


def run(args: argparse.Namespace) -> None:
    from ..metrics.reading import Continuations

    metrics = Metrics.from_flags(args)
    _check_flags(args, metrics)
    # To a model, " boat" is not "boat".
    system = TextFile(args.input, args.encoding, args.field, keeps_spaces=bool(metrics.of_models))
    hypotheses = read_hypotheses(list(system), system.name)

    def beside(name: str, keeps_spaces: bool = False) -> list[str]:
        if (path := getattr(args, name)) is None:
            return []
        file = TextFile(path, args.encoding, getattr(args, f"{name}_field"), f"--{name}-field", keeps_spaces)
        return [line for _, line in read_pairs(system, file, hypotheses)]

    references, prompts = beside("reference", system.keeps_spaces), beside("prompt")
    if not hypotheses:
        raise InputError(f"cannot score {system.name}, which has no lines")
    if split := sum("\u2581" in text or "@@ " in text for text in hypotheses):
        logger.warning(f"{split:,} outputs still hold subword marks: was fairseq-generate given --post-process?")
    context = Continuations(prompts, hypotheses, args.model and _writer(args), cpu=args.cpu)
    for scores in metrics.each(hypotheses, references, context):
        for title, score in scores.items():
            print(f"{title} = {score:.2f}  {scores.signature}")


def _check_flags(args: argparse.Namespace, metrics: Metrics) -> None:
    of_writer = metrics.among(*OF_THE_WRITER, *["coherence"] * (args.scorer == args.model))
    for name, users in (
        ("reference", metrics.of_references),
        ("prompt", metrics.among(*OF_PROMPTS)),
        ("model", of_writer),
    ):
        if users and getattr(args, name) is None:
            raise SettingsError(f"--metrics {users[0]} needs {flag(name)}")
        need("a metric that uses it", {} if users else given(args, [name, f"{name}_field"]))


def _writer(args: argparse.Namespace) -> Any:
    from ..importers import locate_model
    from ..pipeline.model_folder import ModelFolder
    from ..pipeline.writer import Writer

    return Writer(args.model, ModelFolder(locate_model(args.model)), args.cpu)
