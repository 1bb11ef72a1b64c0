"""Score a system's output, as plain lines or as fairseq-generate printed it."""

from __future__ import annotations

import argparse
import logging
from typing import Any

from ..errors import InputError, SettingsError
from ..files.hypotheses import read_hypotheses
from ..files.text import STANDARD_STREAM, TextFile, read_pairs
from ..metrics import Metrics
from ..metrics.choice import OF_PROMPTS, OF_THE_MODEL
from ..settings.flags import add_flags
from ..settings.option import flag, need
from ..settings.text import ReadingSettings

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
    add_flags(parser, ReadingSettings.sections())


def run(args: argparse.Namespace) -> None:
    metrics, reading = Metrics.from_flags(args), ReadingSettings.pick(vars(args))
    _check_flags(args, metrics)
    # To a model, " boat" is not "boat".
    system = TextFile(args.input, reading.encoding, reading.field, keeps_spaces=bool(metrics.of_models))
    hypotheses = read_hypotheses(list(system), system.name)

    def beside(name: str, keeps_spaces: bool = False) -> list[str]:
        if (path := getattr(args, name)) is None:
            return []
        file = TextFile(path, reading.encoding, getattr(args, f"{name}_field"), f"--{name}-field", keeps_spaces)
        return [line for _, line in read_pairs(system, file, hypotheses)]

    references, prompts = beside("reference", system.keeps_spaces), beside("prompt", keeps_spaces=True)
    if not hypotheses:
        raise InputError(f"cannot score {system.name}, which has no lines")
    if split := sum("\u2581" in text or "@@ " in text for text in hypotheses):
        logger.warning(f"{split:,} outputs still hold subword marks: was fairseq-generate given --post-process?")
    context = _continuations(args, prompts, hypotheses) if metrics.of_models else None
    for scores in metrics.each(hypotheses, references, context):
        for title, score in scores.items():
            print(f"{title} = {score:.2f}  {scores.signature}")


def _check_flags(args: argparse.Namespace, metrics: Metrics) -> None:
    of_model = metrics.among(*OF_THE_MODEL)
    if args.scorer == args.model:
        of_model += metrics.among("coherence")
    for name, users in (
        ("reference", metrics.of_references),
        ("prompt", metrics.among(*OF_PROMPTS)),
        ("model", of_model),
    ):
        if users and getattr(args, name) is None:
            raise SettingsError(f"--metrics {users[0]} needs {flag(name)}")
        for stray in () if users else (name, f"{name}_field"):
            if (value := getattr(args, stray, None)) is not None:
                need("a metric that uses it", {stray: value})


def _continuations(args: argparse.Namespace, prompts: list[str], texts: list[str]) -> Any:
    from ..metrics.reading import Continuations

    if args.model is None:
        return Continuations(prompts, texts, cpu=args.cpu)
    from ..checkpoints.model_folder import ModelFolder
    from ..decoding.language_model import FolderModel
    from ..importers import locate_model

    model = FolderModel(args.model, ModelFolder(locate_model(args.model)), args.cpu)
    return Continuations(prompts, texts, model, cpu=args.cpu)
