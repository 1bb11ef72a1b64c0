"""Write a sweep's tables as Markdown, and its tables, plots and examples as one HTML page."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..report.published import TASKS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", type=Path, metavar="FOLDER", help="the --out of a sweep, which may be unfinished")
    parser.add_argument(
        "--out", type=Path, metavar="FOLDER", help="the folder to write (default: report, in the sweep's)"
    )
    parser.add_argument("--published", choices=TASKS, help="put the paper's figures for this task beside ours")
    parser.add_argument("--note", default="", metavar="TEXT", help="a remark to go under the title")


def run(args: argparse.Namespace) -> None:
    from ..report.write import write_report

    out = args.out or args.sweep / "report"
    write_report(args.sweep, out, args.published, args.note)
    print(f"Wrote {out / 'report.md'} and {out / 'report.html'}.")
