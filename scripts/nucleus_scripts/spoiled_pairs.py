"""Spoils a fifth of a parallel corpus in known ways, and prints how many pairs of each kind `filter` drops.

Usage: python -m nucleus_scripts.spoiled_pairs SOURCE TARGET [flags of filter]
"""

from __future__ import annotations

import json
import random
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate

from fairseq_nucleus.backports import zip
from fairseq_nucleus.cli.main import main as fairseq_nucleus
from fairseq_nucleus.files.text import TextFile, read_pairs

SOUND = "not spoiled"
SPOILED_SHARE = 0.2


def spoiled(source: str, target: str, other: str, draw: random.Random) -> dict[str, str]:
    """The target, spoiled in each way. `other` is the target of another line."""
    words, others = target.split(), other.split()
    half, place = len(words) // 2, draw.randrange(len(words))
    return {
        "empty": "",
        "its source, copied": source,
        "its last four words, four times more": " ".join(words + words[-4:] * 4),
        "another line's target": other,
        "its words shuffled": " ".join(draw.sample(words, len(words))),
        "its second half dropped": " ".join(words[:half]),
        "its second half from another line": " ".join(words[:half] + others[len(others) // 2 :]),
        "one word from another line": " ".join([*words[:place], draw.choice(others), *words[place + 1 :]]),
    }


def main(source: str, target: str, *flags: str) -> None:
    pairs, draw, records = list(read_pairs(TextFile(source), TextFile(target))), random.Random(1), []
    draw.shuffle(pairs)
    for line, (text, translation) in enumerate(pairs):
        ways = list(spoiled(text, translation, pairs[line - 1][1], draw).items())
        kind, translation = ways[line % len(ways)] if line < SPOILED_SHARE * len(pairs) else (SOUND, translation)
        records.append({"kind": kind, "source": text, "target": translation})
    with TemporaryDirectory() as folder:
        corpus, kept, report = (Path(folder, name) for name in ("corpus", "kept", "report"))
        corpus.write_text("".join(json.dumps(record) + "\n" for record in records))
        files = ["--source", str(corpus), "-o", str(kept), "--report", str(report)]
        fairseq_nucleus(["filter", *files, "--source-field", "source", "--target-field", "target", *flags])
        left = Counter(json.loads(line)["kind"] for line in kept.read_text().splitlines())
        judged = zip(records, map(json.loads, report.read_text().splitlines()), strict=True)
        suspect = Counter(record["kind"] for record, verdict in judged if verdict["faults"])
    counts = Counter(record["kind"] for record in records)
    rows = [(kind, count, suspect[kind], count - left[kind]) for kind, count in counts.items()]
    print(tabulate(rows, ("the target is", "pairs", "dropped as suspect", "dropped in all"), "github"))


if __name__ == "__main__":
    main(*sys.argv[1:])
