"""Translates our own sample sentences with t5-small, through `fairseq-generate`, by each search in turn."""

from __future__ import annotations

import json
import logging
import shlex
import sys
from pathlib import Path

from tabulate import tabulate

from fairseq_nucleus.api.data_bin import prepare
from fairseq_nucleus.errors import NucleusError
from fairseq_nucleus.experiments.generate_command import generate
from fairseq_nucleus.files.lines import Line
from fairseq_nucleus.files.text import TextFile
from fairseq_nucleus.importers import import_model
from fairseq_nucleus.metrics import bleu
from fairseq_nucleus.models.folders.model_folder import ModelFolder
from fairseq_nucleus.settings.text import SourceSettings
from fairseq_nucleus.version import USER_DIR

MODEL = "google-t5/t5-small"
PREFIX = "translate English to French: "
STOCK_BEAM = 5
SEARCHES = {
    f"stock beam {STOCK_BEAM}": f"--beam {STOCK_BEAM}",
    "p-exact": "--search p-exact --search-p 0.6",
    "dynamic-beam": "--search dynamic-beam",
    "penalty": "--search penalty --repetition-penalty 1.05",
}
SAMPLES_SHOWN = 3


def run(folder: Path) -> None:
    pairs = [line.split("\t") for line in TextFile(Path(__file__).with_name("demo_pairs.tsv"))]
    if not (folder / "t5").exists():
        print(f"Fetching {MODEL}", flush=True)
        import_model(MODEL, folder / "t5")
    model = ModelFolder(folder / "t5")
    prepare(model, ([*map(Line, pair)] for pair in pairs), folder / "data", SourceSettings(source_prefix=PREFIX))
    common = [str(folder / "data"), "--user-dir", str(USER_DIR), *model.generate_flags()]
    print(f"{len(pairs)} sentences, by: fairseq-generate {shlex.join(common)}")

    texts, table = {}, []
    for name, flags in SEARCHES.items():
        print(f"  {flags}", flush=True)
        trace = folder / f"{name}.jsonl"
        is_ours = "--search" in flags
        texts[name], seconds = generate([*common, *flags.split(), *(["--search-trace", str(trace)] * is_ours)])
        widths = (
            [w for line in trace.read_text().splitlines() for w in json.loads(line)["widths"]]
            if is_ours
            else [STOCK_BEAM]
        )
        score = bleu(texts[name], [reference for _, reference in pairs])["BLEU"]
        table.append((name, score, seconds, sum(widths) / len(widths)))

    most_disputed = sorted(range(len(pairs)), key=lambda i: -len({outputs[i] for outputs in texts.values()}))
    for i in most_disputed[:SAMPLES_SHOWN]:
        outputs = [(name, texts[name][i]) for name in texts]
        print("\n" + tabulate([("source", pairs[i][0]), *outputs], tablefmt="plain"))
    print("\n" + tabulate(table, ("search", "BLEU", "seconds", "mean width"), floatfmt=".1f"))
    print("\nBLEU on so few sentences is noisy: docs/results.md has a full test set.")


if __name__ == "__main__":
    logging.getLogger().setLevel(logging.WARNING)
    try:
        run(Path(sys.argv[1]))
    except NucleusError as error:
        sys.exit(f"error: {error}")
