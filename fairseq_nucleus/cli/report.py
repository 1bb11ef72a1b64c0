"""Write a sweep's report as Markdown and one HTML page, its scores as LaTeX and CSV, and its main plot as PDF."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..backports import zip
from ..errors import InputError, SettingsError
from ..experiments.report.published import TASKS
from ..files.text import TextFile
from ..metrics import Metrics
from ..metrics.overlap import tokenizer_for
from ..settings.flags import add_flags, used_flags
from ..settings.option import refuse_without
from ..settings.sweep import ReportSettings
from ..settings.text import role_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", type=Path, metavar="FOLDER", help="the --out of a sweep, which may be unfinished")
    parser.add_argument(
        "--out", type=Path, metavar="FOLDER", help="the folder to write (default: report, in the sweep's)"
    )
    parser.add_argument("--published", choices=TASKS, help="put the paper's figures for this task beside ours")
    parser.add_argument("--note", default="", metavar="TEXT", help="a remark to go under the title")
    parser.add_argument(
        "--reference",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="in place of the sweep's own; it may be repeated",
    )
    parser.add_argument("-t", "--target-lang", metavar="LANG", help="picks BLEU's tokenizer, as in sacreBLEU")
    parser.add_argument("--encoding", help="of those references (default: utf-8)")
    Metrics.add_flags(parser, "the sweep's")
    add_flags(parser, [*ReportSettings.sections(), *role_flags("reference")])


def run(args: argparse.Namespace) -> None:
    from ..experiments.report.write import write_report
    from ..experiments.sweep.manifest import Manifest
    from ..files.output_file import refuse_overwriting

    out, manifest = args.out or args.sweep / "report", Manifest.read(args.sweep)
    metrics, settings = manifest.metrics.overruled(args), ReportSettings.pick(vars(args))
    if manifest.continues:
        refuse_without("a sweep with references: open-ended text has no beam 5 to match", settings.explicit())
    if args.target_lang and not args.tokenize:
        metrics = replace(metrics, tokenize=tokenizer_for(args.target_lang))
    if metrics != manifest.metrics or args.reference:
        if manifest.continues or metrics.of_models:
            raise SettingsError("a language model's scores are made by its sweep: run that again with these flags")
        if metrics.of_users:
            raise SettingsError("your own metrics are computed by the sweep: run that again with these flags")
    manifest.metrics = metrics
    if args.reference:
        refuse_overwriting(out.glob("*"), args.reference)
        _replace_references(manifest, args)
    else:
        refuse_without("--reference", used_flags(args, "reference_field", "reference_column", "encoding"))
    # The default margin is in points out of 100, and a user's own metric may have any scale.
    margin = settings.margin if args.margin is not None or metrics.names[0] not in metrics.of_users else None
    answer = write_report(args.sweep, manifest, out, args.published, args.note, margin)
    if answer is not None:
        print(answer.text + (f"\n  {answer.flags}" if answer.flags else ""))
    print(f"Wrote {out / 'report.md'} and {out / 'report.html'}, with table.tex, table.csv and the plots beside them.")


def _replace_references(manifest: Any, args: argparse.Namespace) -> None:
    paths = args.reference
    files = [list(TextFile.of_role("reference", path, args.encoding, args)) for path in paths]
    for path, lines in zip(paths, files, strict=True):
        if len(lines) != manifest.lines:
            raise InputError(f"the sweep's test set has {manifest.lines:,} lines, but {path} has {len(lines):,}")
    for example in manifest.examples:
        first, *more = (lines[example["id"]] for lines in files)
        if first != example["reference"]:
            manifest.references = None  # the model has not scored these
        example.update(reference=first, more_references=more)
