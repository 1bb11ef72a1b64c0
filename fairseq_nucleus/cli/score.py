"""Score one or several systems' outputs, as plain lines or as fairseq-generate printed them."""

from __future__ import annotations

import argparse
import json
from typing import Any, NamedTuple

from ..backports import zip
from ..errors import InputError, SettingsError
from ..files.hypotheses import Systems
from ..files.lines import Line
from ..files.text import STANDARD_STREAM
from ..metrics import Metrics, Scores
from ..metrics.choice import OF_PROMPTS, OF_THE_MODEL
from ..metrics.mismatches import joined, mismatches, subword_kind
from ..metrics.scores import as_records
from ..metrics.terms import SourceTerms, Terms
from ..settings.flags import add_flags, parsed
from ..settings.option import flag, refuse_without
from ..settings.text import ReadingSettings, role_flags


class System(NamedTuple):
    name: str
    scores: list[Scores]
    p_values: dict[str, float]  # against the first


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "FILE"}
    add("-i", "--input", **several, help="the outputs (default: standard input); others are tested against the first")
    add("--reference", **several, help="one raw reference, or human continuation, a line; it may be repeated")
    add("-t", "--target-lang", metavar="LANG", help="picks BLEU's tokenizer (default: by the references' script)")
    add("--prompt", help="one prompt a line, which the outputs continue")
    add("--source", help="one source a line, for --metrics terms and for your own metrics")
    add("--glossary", metavar="FILE", help="the terms, as decode takes them")
    add("--terms-field", metavar="KEY", help="or the key of each source line's own")
    add("--model", help="the language model that wrote the outputs, for greedy-ratio and sr")
    add("--cpu", action="store_true", help="run the metrics' models there, even if there is a GPU")
    add("--as-is", action="store_true", help="join no subwords, and accept lower-cased or tokenized text on one side")
    add("--format", choices=("text", "json"), default="text")
    Metrics.add_flags(parser, "bleu chrf")
    add_flags(
        parser, [*ReadingSettings.sections(), *role_flags("reference"), *role_flags("prompt"), *role_flags("source")]
    )


def run(args: argparse.Namespace) -> None:
    metrics = Metrics.from_flags(args, language=args.target_lang)
    _check_flags(args, metrics)
    # To a model, " boat" is not "boat".
    keeps_spaces = bool(metrics.of_models)
    files = Systems(args.input or [STANDARD_STREAM], args, keeps_spaces)
    outputs, beside = files.outputs, files.beside
    streams = [beside(path, "reference", keeps_spaces) for path in args.reference or ()]
    prompts = beside(args.prompt, "prompt", keeps_spaces=True) if args.prompt else []
    sources = files.lines_beside(args.source, "source", keeps_spaces=False) if args.source else []
    terms = _terms(args, sources) if metrics.among("terms") else []
    files.check_lengths("score")
    kinds = [set() if args.as_is else _join_subwords([texts]) for texts in outputs]
    of_references = set() if args.as_is else _join_subwords(streams)
    references = list(zip(*streams, strict=True))
    if not args.as_is:
        for name, texts in zip(files.names, outputs, strict=True):
            if problems := list(mismatches(metrics, texts, references)):
                raise InputError(f"{name}: {'; '.join(problems)}. To score it as it is, add --as-is")

    contexts = _continuations(args, prompts, outputs) if metrics.of_models else [None] * len(outputs)
    scored = [metrics.run_scorers([line.text for line in sources], texts, references) for texts in outputs]
    tests: list[dict[str, float]] = [
        {},
        *(metrics.p_values(outputs[0], outputs[1:], references, terms, scored) if outputs[1:] else ()),
    ]
    systems = [
        System(name, metrics.each(texts, references, context, terms, own), p_values)
        for name, texts, context, own, p_values in zip(files.names, outputs, contexts, scored, tests, strict=True)
    ]
    for system, of_outputs in zip(systems, kinds, strict=True):
        for scores in system.scores:
            scores.signature += "".join(f"|joined:{kind}" for kind in sorted(of_outputs | of_references))
    print(*(_as_json(systems) if args.format == "json" else _as_text(systems)), sep="\n")


def _join_subwords(files: list[list[str]]) -> set[str]:
    """Join the subwords of each file's lines in place, and return which kinds of subwords there were."""
    kinds = set()
    for texts in files:
        if kind := subword_kind(texts):
            texts[:] = [joined(text, kind) for text in texts]
            kinds.add(kind)
    return kinds


def _as_json(systems: list[System]) -> list[str]:
    records = [
        {"system": name, "figures": [record for part in scores for record in as_records(part, p_values)]}
        for name, scores, p_values in systems
    ]
    return [json.dumps(records, indent=2)]


def _as_text(systems: list[System]) -> list[str]:
    lines, indent = [], "  " if len(systems) > 1 else ""
    for system in systems:
        if indent:
            lines.append(f"{system.name}:")
        for scores, first in zip(system.scores, systems[0].scores, strict=True):
            for title, score in scores.items():
                p = system.p_values.get(title)
                test = "" if p is None else f" ({score - first[title]:+.2f}, p = {p:.3f})"
                lines.append(f"{indent}{title} = {scores.shown(title)}{test}  {scores.signature}")
    return lines


def _check_flags(args: argparse.Namespace, metrics: Metrics) -> None:
    lists = parsed(args, ("glossary", "terms_field"))
    if not metrics.among("terms"):
        refuse_without("--metrics terms", lists)
    elif not lists:
        raise SettingsError("--metrics terms needs --glossary or --terms-field")
    elif args.terms_field is not None and args.source_field is None:
        refuse_without("sources in JSON Lines, with --source-field", {"terms_field": args.terms_field})
    of_model = metrics.among(*OF_THE_MODEL)
    if args.scorer == args.model:
        of_model += metrics.among("coherence")
    reading_references = [
        name
        for name, scorer in metrics.scorers().items()
        if scorer.needs_references or (scorer.takes_references and args.reference)
    ]
    for name, users in (
        ("reference", metrics.of_references + reading_references + (metrics.among("terms") if args.reference else [])),
        ("prompt", metrics.among(*OF_PROMPTS)),
        ("model", of_model),
        ("source", metrics.among("terms") + metrics.of_users),
    ):
        if users and getattr(args, name) is None:
            raise SettingsError(f"--metrics {users[0]} needs {flag(name)}")
        if not users:
            refuse_without("a metric that uses it", parsed(args, (name, f"{name}_field", f"{name}_column")))


def _terms(args: argparse.Namespace, sources: list[Line]) -> Terms:
    from ..rules.word_lists import load_glossary, terms_of

    glossary = load_glossary(args.glossary)
    return [SourceTerms(line.text, terms_of(line, line.text, glossary, args.terms_field)) for line in sources]


def _continuations(args: argparse.Namespace, prompts: list[str], outputs: list[list[str]]) -> list[Any]:
    from ..metrics.reading import Continuations

    model = None
    if args.model is not None:
        from ..model import Model
        from ..settings.decode import DecodeSettings
        from ..text.rescoring import Rescorer

        model = Rescorer(Model(args.model, DecodeSettings.read({"cpu": args.cpu})), args.model)
    return [Continuations(prompts, texts, model, cpu=args.cpu) for texts in outputs]
