"""Time our searches and their peers in turn, each at its best batch size, and print one table."""

from __future__ import annotations

import argparse
import logging
import sys
from pathlib import Path
from typing import Any

import torch

from fairseq_nucleus import devices
from fairseq_nucleus.api.data_bin import prepare
from fairseq_nucleus.errors import InputError, NucleusError
from fairseq_nucleus.experiments.sweep.examples import from_documents
from fairseq_nucleus.extras import import_extra
from fairseq_nucleus.files.digests import digest, digest_files, stamps
from fairseq_nucleus.files.lines import Line
from fairseq_nucleus.files.output_file import read_manifest
from fairseq_nucleus.files.text import TextFile, read_pairs
from fairseq_nucleus.model import Model
from fairseq_nucleus.models.folders.model_folder import ModelFolder
from fairseq_nucleus.settings.decode import DecodeSettings
from fairseq_nucleus.settings.flags import warn_of_repeats
from fairseq_nucleus.settings.option import refuse_with, refuse_without
from fairseq_nucleus.settings.text import SourceSettings
from fairseq_nucleus.version import USER_DIR

from . import peers
from .commits import short_name
from .contenders import (
    ANSWER_TOKENS,
    ANSWERING,
    BATCH_SIZES,
    CONTENDERS,
    CONTINUING,
    CURVE,
    DEFAULT,
    NEW_TOKENS,
    NO_DRAFTS,
    OURS,
    PEERS,
    PROMPT_TOKENS,
)
from .curve import Curve, read_sweep
from .random_transformer import Shape, made_up_lines, write_random_transformer
from .table import table
from .trials import DATA, WARM_UP, Bench

_OF_A_SOURCE = ("reference", "metric", "source_prefix", "random_transformer")
_TEMPLATE = ("chat", "prompt_template")
_LANGUAGES = ("source_lang", "target_lang")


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
    warn_of_repeats(parser)
    add = parser.add_argument
    add("model", nargs="?", help="a Hugging Face name, a model folder or a checkpoint")
    add("-s", "--source-lang", help="as in decode")
    add("-t", "--target-lang", help="likewise")
    add(
        "--source",
        type=Path,
        help=f"a line that is too long is cut; a language model continues its first {PROMPT_TOKENS} tokens",
    )
    add("--field", help="the source is JSON Lines, and this key holds the text")
    add("--reference", type=Path)
    add("--source-prefix", default="")
    add("--chat", action="store_true", help="as in decode, for a language model")
    add("--prompt-template", help="likewise")
    add("--max-new-tokens", type=_positive, help=f"default: {NEW_TOKENS}, or {ANSWER_TOKENS} with a template")
    add("--encoding", default="utf-8")
    add("--every", type=_positive, default=1, metavar="N", help="take every N-th line, from the first")
    add("--metric", choices=("bleu", "rouge"), help="default: bleu")
    add("--only", nargs="+", choices=CONTENDERS, metavar="ROW", help=f"any of {', '.join(CONTENDERS)}")
    add("--against", metavar="COMMIT", help="also run each of our rows as this earlier commit has it")
    add("--against-no-drafts", action="store_true", help="also run each of our rows with --no-drafts")
    add(
        "--curve",
        type=Path,
        metavar="FILE.svg",
        help="draw quality against time for greedy search, beams 2, 3 and 5 and dynamic beam, for us, stock fairseq "
        "and CTranslate2, and print our speed against each one's cheapest setting of the same quality",
    )
    add(
        "--quality",
        type=Path,
        metavar="SWEEP",
        help="for --curve, take each setting's quality from this sweep of the same model, on more lines than are timed",
    )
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
    add("--fp16", action="store_true", help="for our rows and stock fairseq's, which must then be the only ones")
    add(
        "--made-up-lines",
        type=_positive,
        metavar="N",
        help="in place of a model and a source; it needs all of --random-shape",
    )
    add(
        "--random-transformer",
        type=_positive,
        metavar="LENGTH",
        help="time a random base Transformer instead, on this model's vocabulary, with outputs of this length",
    )
    add(
        "--random-shape",
        type=lambda text: Shape(*map(_positive, text.split(","))),
        metavar="WIDTH,HEADS,LAYERS[,VOCABULARY,SOURCE]",
        help="of that Transformer; with the last two, its text is made up: so many symbols, and so many in a line",
    )
    add(
        "--work",
        type=lambda text: Path(text).absolute(),
        default="runs/benchmark",
        help="finished runs are kept here, and reused until the code changes",
    )
    return parser


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name))}


def _check_curve(args: argparse.Namespace) -> None:
    if args.curve is None:
        refuse_without("--curve", _given(args, "quality"))
        return
    refuse_with("curve", _given(args, "only", "against", "against_no_drafts", "random_transformer", *_TEMPLATE))
    if args.curve.suffix != ".svg" or not args.curve.parent.is_dir():
        raise InputError(f"--curve must name an .svg file in a folder that exists, got {args.curve}")
    import_extra("matplotlib", "--curve")


def _read(args: argparse.Namespace, model: ModelFolder) -> list[tuple[str, str]]:
    source = TextFile(args.source, args.encoding, args.field)
    if not model.conventions.continues:
        refuse_without("a language model", _given(args, *_TEMPLATE, "max_new_tokens"))
    elif not _given(args, *_TEMPLATE):
        refuse_without("a model with a source", _given(args, *_OF_A_SOURCE, "curve"))
        examples = from_documents(model.conventions, source, PROMPT_TOKENS, NEW_TOKENS)
        return [(prompt.strip(), "") for prompt in examples.texts]
    if args.reference is None:
        raise InputError("this model needs --reference")
    return list(read_pairs(source, TextFile(args.reference, args.encoding)))


def _model_and_pairs(args: argparse.Namespace) -> tuple[ModelFolder | None, list[tuple[str, str]]]:
    if not args.made_up_lines:
        if args.model is None or args.source is None:
            raise InputError("the benchmark needs a model and --source, or else --made-up-lines")
        name = Path(args.model).absolute() if Path(args.model).exists() else args.model  # Workers run elsewhere.
        model = Model(name, DecodeSettings.read(_given(args, *_LANGUAGES))).folder
        return model, _read(args, model)
    if _given(args, "model", "source", "reference", "field"):
        raise InputError("--made-up-lines takes the place of a model, --source, --reference and --field")
    if not (args.random_transformer and args.random_shape and args.random_shape.vocabulary):
        raise InputError("--made-up-lines needs --random-transformer, and --random-shape with a vocabulary")
    return None, [("", "")] * args.made_up_lines


def _code() -> str:
    """A digest of the package and the benchmark, by content, since changes may not be committed."""
    files = (path for folder in (USER_DIR, Path(__file__).parent) for path in folder.rglob("*"))
    return digest_files(sorted(path for path in files if path.suffix in (".py", ".cpp", ".h")))


def _set_up(args: argparse.Namespace, model: ModelFolder | None, sources: list[str]) -> Bench:
    if args.random_transformer:
        path = args.work / f"model-{digest(model and model.path, args.random_transformer, args.random_shape)}"
        if not path.exists():
            write_random_transformer(model, args.random_transformer, args.random_shape or Shape(), path)
        if args.random_shape and args.random_shape.vocabulary:
            sources = made_up_lines(args.random_shape, len(sources))
        model = ModelFolder(path)
    elif args.random_shape:
        raise InputError("--random-shape needs --random-transformer")
    assert model is not None
    template = _given(args, *_TEMPLATE)
    setting: dict[str, Any] = {
        "sources": [args.source_prefix + source for source in sources],
        "threads": args.threads,
        "device": devices.choose(args.cpu).type,
        "new_tokens": args.max_new_tokens or (ANSWER_TOKENS if template else NEW_TOKENS),
        "fp16": args.fp16,
        "has_earlier_commit": bool(args.against),
        "template": template,
        "languages": {} if args.random_transformer else _given(args, *_LANGUAGES),
    }
    folder = (
        args.work / f"runs-{digest(setting, model.generate_flags(), list(stamps(model.files()).values()), _code())}"
    )
    truncated = 0
    if model.conventions.continues:
        folder.mkdir(parents=True, exist_ok=True)
    else:
        cutting = SourceSettings(source_prefix=args.source_prefix, truncate=True)
        lines = ([Line(source)] for source in sources)
        truncated = prepare(model, lines, folder / DATA, cutting).summary.faults["truncated"]
        prepare(model, [[Line(min(filter(str.strip, sources), key=len, default=""))]], folder / WARM_UP, cutting)
    device = f"{setting['device']}, float16" if args.fp16 else setting["device"]
    print(f"{len(sources):,} lines ({truncated:,} truncated), {args.threads} threads, {device}\n", flush=True)
    return Bench(folder, model, read_manifest(model.path).get("origin"), **setting)


def _names(args: argparse.Namespace, bench: Bench) -> list[str]:
    variants = [short_name(args.against)] if args.against else []
    if args.against_no_drafts:
        variants.append(NO_DRAFTS)
    fitting, usual = CONTENDERS.keys() - {*CONTINUING, *ANSWERING}, list(CURVE) if args.curve else DEFAULT
    if bench.model.conventions.continues:
        usual = list(ANSWERING if bench.template else CONTINUING)
        fitting = set(usual)
    names = []
    for name in dict.fromkeys(args.only or usual):
        if name not in fitting:
            raise InputError(
                f"{name} is for another kind of model: a language model's rows are {', '.join(CONTINUING)}, "
                "and with a template those that begin with lm-"
            )
        engine = CONTENDERS[name].engine
        if engine in PEERS and bench.fp16:
            raise InputError(f"--fp16 does not work with {name}: choose other rows with --only")
        if engine in PEERS and (lack := peers.lack_of(engine, bench.model, bench.origin)):
            if args.only:
                raise InputError(f"{name} needs {lack}")
            print(f"left out: {name} needs {lack}", file=sys.stderr)
        else:
            names += [name, *(f"{name}@{variant}" for variant in variants if engine == OURS)]
    return names


def _benchmark(args: argparse.Namespace) -> None:
    _check_curve(args)
    model, pairs = _model_and_pairs(args)
    timed = range(0, len(pairs), args.every)
    sources, references = ([pairs[line][side] for line in timed] for side in (0, 1))
    quality = args.quality and read_sweep(args.quality, {line: pairs[line][0] for line in timed})
    bench = _set_up(args, model, sources)
    results = bench.race(_names(args, bench), {**BATCH_SIZES, **dict(args.batch_sizes)}, args.repeats)
    metric = "diversity" if bench.model.conventions.continues and not bench.template else args.metric or "bleu"
    if args.curve is None:
        print(table(bench, results, references, metric))
        return
    curve = Curve(results, references, metric, quality)
    print(f"{curve.table()}\n\n{curve.headline()}")
    device = f"{bench.threads} CPU threads" if bench.device == "cpu" else "a GPU"
    args.curve.write_bytes(curve.picture(f"{Path(args.model).name} on {args.source.name}, with {device}"))


def main() -> None:
    args = _parser().parse_args()
    logging.getLogger().setLevel(logging.WARNING)
    try:
        _benchmark(args)
    except NucleusError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
