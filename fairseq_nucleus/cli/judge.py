"""Compare a system's outputs with its rivals', pair by pair, through a model or through people."""

from __future__ import annotations

import argparse
import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import SettingsError, UnfinishedError
from ..experiments.report.published import WEBTEXT
from ..settings.flags import add_flags, used_flags
from ..settings.judge import JudgeSettings
from ..settings.option import refuse_with, refuse_without
from ..settings.text import ReadingSettings, role_flags

if TYPE_CHECKING:
    from ..experiments.judge.folder import JudgeResult
    from ..experiments.judge.pairs import Outputs

logger = logging.getLogger("fairseq_nucleus")

_ROLES = ("prompt", "reference")
_OF_FILES = ("input", "field", "column", *(role + end for role in _ROLES for end in ("", "_field", "_column")))
_LISTED_REFUSALS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s (--sweep FOLDER | -i FILE FILE... --out FOLDER) (--judge MODEL | --sheet FILE | --filled FILE)"
    )
    add = parser.add_argument
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("-i", "--input", **several, metavar="FILE", help="the outputs; the first is compared with each other one")
    add("--prompt", metavar="FILE", help="one prompt, or source, a line")
    add("--reference", metavar="FILE", help="one human continuation, or reference, a line")
    add("--out", type=Path, metavar="FOLDER", help="for the answers, keys and results: new, or one to go on with")
    add("--sweep", type=Path, metavar="FOLDER", help="a sweep, in place of those four; its report shows the result")
    add("--cells", **several, metavar="NAME", help="the sweep's, as for -i (default: the penalty paper's pairs)")
    add("--published", choices=[WEBTEXT], help="put the paper's figures beside ours")
    add("--format", choices=("text", "json"))
    roles = (section for role in _ROLES for section in role_flags(role))
    add_flags(parser, [*JudgeSettings.sections(), *ReadingSettings.sections(), *roles])


def run(args: argparse.Namespace) -> None:
    from ..experiments.judge import asking, server, sheets
    from ..experiments.judge.folder import IN_A_SWEEP, JudgeFolder
    from ..experiments.judge.questions import QuestionTemplate

    settings = JudgeSettings.pick(vars(args))
    settings.check()
    _check_flags(args, settings)
    folder = JudgeFolder(args.out or args.sweep / IN_A_SWEEP)
    if settings.filled:
        _print(sheets.by_people(settings.filled, folder), args)
    elif settings.sheet:
        rows, key = sheets.write_sheet(_outputs(args, settings), settings, folder)
        print(f"Wrote {rows:,} rows to {settings.sheet}. Keep its key from the raters: {key}")
    else:
        template = QuestionTemplate(settings.judge_prompt, ReadingSettings.pick(vars(args)).encoding)
        if "prompt" not in template.fields:
            refuse_without("{prompt} in --judge-prompt", used_flags(args, "prompt"))
        kind = server.ServedJudge if settings.server.base_url else asking.LocalJudge
        result, refusals = asking.by_model(kind, _outputs(args, settings), template, settings, folder)
        _print(result, args)
        if refusals:
            raise UnfinishedError(
                f"the judge refused {len(refusals):,} questions, whose pairs count as invalid. The same command asks "
                "them again:\n  " + "\n  ".join(refusals[:_LISTED_REFUSALS])
            )


def _check_flags(args: argparse.Namespace, settings: JudgeSettings) -> None:
    if args.sweep:
        refuse_with("sweep", used_flags(args, "out", *_OF_FILES))
    elif not args.out:
        raise SettingsError("give --sweep FOLDER, or else --out FOLDER for the answers and keys")
    else:
        refuse_without("--sweep", used_flags(args, "cells", "published"))
    for role in (role for role in _ROLES if not getattr(args, role)):
        refuse_without(f"--{role}", used_flags(args, f"{role}_field", f"{role}_column"))
    if not (args.input or settings.judge_prompt):
        refuse_without("-i or --judge-prompt", used_flags(args, "encoding"))
    if settings.sheet:
        refuse_with("sheet", used_flags(args, "format", "published"))
    if args.format == "json":
        refuse_without("--format text", used_flags(args, "published"))
    flag, names = ("--cells", args.cells) if args.sweep else ("-i", args.input or [])
    if settings.filled:
        refuse_with("filled", used_flags(args, "cells", *_OF_FILES))
    elif names is not None and not 1 < len(names) == len(set(names)):
        raise SettingsError(f"{flag} needs two or more different systems: the first is compared with the others")


def _outputs(args: argparse.Namespace, settings: JudgeSettings) -> Outputs:
    from ..backports import zip
    from ..experiments.judge.pairs import Outputs, of_sweep
    from ..experiments.sweep.manifest import Manifest
    from ..files.hypotheses import Systems

    if args.sweep:
        sweep = Manifest.read(args.sweep)
        if settings.judge and not (sweep.continues or settings.judge_prompt):
            raise SettingsError("the default question is about continuations: give this task a --judge-prompt")
        return of_sweep(args.sweep, sweep, args.cells or ())
    systems = Systems(args.input, args, keeps_spaces=False)
    systems.check_lengths("judge")
    prompts, references = (
        dict(enumerate(systems.beside(path, role, keeps_spaces=False))) if (path := getattr(args, role)) else {}
        for role in _ROLES
    )
    texts = zip(systems.names, systems.outputs, strict=True)
    return Outputs({name: dict(enumerate(lines)) for name, lines in texts}, prompts, references)


def _print(result: JudgeResult, args: argparse.Namespace) -> None:
    from tabulate import tabulate

    from ..experiments.report.judgements import judgement_table

    table = judgement_table(result, args.published)
    if args.format == "json":
        print(json.dumps(asdict(result), indent=2))
        for judgement in (judgement for judgement in result.judgements if not judgement.can_judge):
            logger.warning(f"the control pairs do not show that {judgement.judge} can judge")
        return
    if args.published and "paper's model" not in table.columns:
        logger.warning(f"--published {args.published} adds nothing, since the paper compared none of these pairs")
    rows = [[entry.text for entry in row] for row in table.rows]
    print(f"{table.heading}:\n\n{tabulate(rows, table.columns, 'github', disable_numparse=True)}\n\n{table.note}")
