"""Time our searches and their peers in turn, each at its best batch size, and print one table."""

from __future__ import annotations

import argparse
import hashlib
import json
import logging
import sys
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import torch
from tabulate import tabulate

from ... import devices, metrics
from ...errors import InputError, NucleusError
from ...importers import locate_model
from ...pipeline.model_folder import ModelFolder
from ...pipeline.output_folder import read_manifest
from ...pipeline.prepare import prepare
from ...pipeline.text import TextFile, read_pairs
from ...version import __version__
from .contenders import BATCH_SIZES, CONTENDERS, DEFAULT, PEERS
from .random_transformer import write_random_transformer
from .trials import Bench, Trial


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, got {text!r}")
    return int(text)


def _batch_sizes(text: str) -> tuple[str, list[int]]:
    engine, _, sizes = text.partition("=")
    if engine not in BATCH_SIZES:
        raise argparse.ArgumentTypeError(f"the engine must be one of {', '.join(BATCH_SIZES)}, got {engine!r}")
    is_default = sizes == "default" and engine not in PEERS
    return engine, [0] if is_default else [_positive(size) for size in sizes.split(",")]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="benchmark.sh", description=__doc__)
    add = parser.add_argument
    add("model", help="a Hugging Face name or a model folder; the peers need one that came from Hugging Face")
    add("--source", type=Path, required=True, help="plain text; a line too long for the model is cut")
    add("--reference", type=Path, required=True)
    add("--source-prefix", default="")
    add("--encoding", default="utf-8")
    add("--every", type=_positive, default=1, metavar="N", help="take every N-th line, from the first")
    add("--metric", choices=("bleu", "rouge"), default="bleu")
    add("--only", nargs="+", choices=CONTENDERS, metavar="ROW", help=f"any of {', '.join(CONTENDERS)}")
    add("--repeats", type=_positive, default=3, help="runs to take the median of (default: 3)")
    add(
        "--batch-sizes",
        type=_batch_sizes,
        nargs="+",
        default=[],
        metavar="ENGINE=N,N",
        help=f"default: {BATCH_SIZES}",
    )
    add("--threads", type=_positive, default=torch.get_num_threads())
    add("--cpu", action="store_true", help="even if there is a GPU")
    add(
        "--random-transformer",
        type=_positive,
        metavar="LENGTH",
        help="time a random base Transformer instead, on this model's vocabulary, with outputs of this length",
    )
    add("--work", type=Path, default=Path("runs/benchmark"), help="finished runs are kept here and reused")
    return parser


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:12]


def _set_up(args: argparse.Namespace, pairs: list[tuple[str, str]]) -> Bench:
    path = locate_model(args.model)
    if args.random_transformer:
        vocabulary, path = ModelFolder(path), args.work / f"model-{_digest(path, args.random_transformer)}"
        if not path.exists():
            write_random_transformer(vocabulary, args.random_transformer, path)
    model = ModelFolder(path)
    device = devices.choose(args.cpu).type
    setting = (model.generate_flags(), model.checkpoints[0].stat().st_mtime_ns, args.threads, device, __version__)
    folder = args.work / _digest(*setting, args.source_prefix, pairs)
    counts = prepare(model, (pair[:1] for pair in pairs), folder / "data", args.source_prefix, truncate=True)
    print(f"{counts.lines:,} lines ({counts.truncated:,} truncated), {args.threads} threads, {device}\n")
    sources = [args.source_prefix + source for source, _ in pairs]
    return Bench(folder, model, read_manifest(path).get("origin"), sources, args.threads, device)


def _names(only: list[str] | None, bench: Bench) -> list[str]:
    names = []
    for name in only or DEFAULT:
        engine = CONTENDERS[name].engine
        if engine in PEERS and not (bench.origin and find_spec(engine) and find_spec("transformers")):
            reason = f"{name} needs the bench extra and a model that came from Hugging Face"
            if only:
                raise InputError(reason)
            print(f"left out: {reason}", file=sys.stderr)
        else:
            names.append(name)
    return names


def _run(
    bench: Bench, names: list[str], sizes: dict[str, list[int]], repeats: int
) -> dict[str, tuple[int, list[Trial]]]:
    results = {}
    for name in names:
        candidates = sizes[CONTENDERS[name].engine]
        tried = {size: bench.trial(name, size, 0) for size in candidates}
        best = min(tried.items(), key=lambda item: item[1].seconds)
        results[name] = best[0], [best[1]]
    for repeat in range(1, repeats):  # in turn, so that a slow spell of the machine falls on all
        for name, (size, trials) in results.items():
            if CONTENDERS[name].timed:
                trials.append(bench.trial(name, size, repeat))
    return results


def _table(results: dict[str, tuple[int, list[Trial]]], references: list[str], metric: str) -> str:
    seconds = {name: median(trial.seconds for trial in trials) for name, (_, trials) in results.items()}
    lines = []
    for name, (size, trials) in results.items():
        first, contender = trials[0], CONTENDERS[name]
        scores = getattr(metrics, metric)(first.texts, references)
        ratios = (f"{seconds[peer] / seconds[name]:.2f}x {peer}" for peer in contender.against if peer in seconds)
        timing = {
            "seconds": f"{seconds[name]:.1f}",
            "speed": ", ".join(ratios),
            "peak GB": f"{max(trial.peak_bytes for trial in trials) / 1e9:.2f}",
            "in products": f"{first.product_seconds / first.seconds:.0%}" if first.product_seconds else "",
        }
        lines.append(
            {
                "decoder": name,
                "batch": size or "default",
                **{title: f"{score:.2f}" for title, score in scores.items()},
                "rows": f"{first.rows:,}" if first.rows else "",
                **(timing if contender.timed else {}),
            }
        )
    return tabulate(lines, headers="keys", tablefmt="github", disable_numparse=True)


def main() -> None:
    args = _parser().parse_args()
    logging.getLogger().setLevel(logging.WARNING)
    try:
        files = (TextFile(path, args.encoding) for path in (args.source, args.reference))
        pairs = list(read_pairs(*files))[:: args.every]
        bench = _set_up(args, pairs)
        results = _run(bench, _names(args.only, bench), BATCH_SIZES | dict(args.batch_sizes), args.repeats)
        print(_table(results, [reference for _, reference in pairs], args.metric))
    except NucleusError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
