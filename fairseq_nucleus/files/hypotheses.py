"""A system's outputs: plain lines, or what `fairseq-generate` printed."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from ..errors import InputError

# The reader strips a line, so one with an empty text has lost its last tab.
_TAGGED = re.compile(r"([A-Z])-(\d+)(?:\t|$)(.*)", re.DOTALL)
_HYPOTHESIS = re.compile(r"H-\d+\t-?(\d|inf|nan)")


def refuse_json_lines(lines: Sequence[str], name: str, field_flag: str) -> None:
    """Whatever its name, a file in which every line is a JSON object is not plain text."""
    try:
        records = [json.loads(line) for line in lines if line.strip()]
    except (ValueError, RecursionError):
        return
    if records and all(isinstance(record, dict) and record for record in records):
        key = "text" if "text" in records[0] else next(iter(records[0]))
        raise InputError(f"{name} is JSON Lines: say which key holds the text, as in {field_flag} {key}")


def read_hypotheses(lines: Sequence[str], name: str, may_be_json: bool = False) -> list[str]:
    """From `fairseq-generate`, each sentence's first `D-` line, in the order of the ids."""
    if may_be_json:
        refuse_json_lines(lines, name, "--field")
    if not any(_HYPOTHESIS.match(line) for line in lines):
        return list(lines)
    best: dict[int, str] = {}
    sources, unfinished = set(), None
    for line in lines:
        tagged = _TAGGED.fullmatch(line)
        if tagged is None:
            if unfinished is not None:  # a line break inside the text
                best[unfinished] = f"{best[unfinished]} {line}".strip()
            continue
        kind, sentence, unfinished = tagged[1], int(tagged[2]), None
        if kind == "S":
            if sentence in sources:
                raise InputError(f"{name} holds sentence {sentence} twice: is it the output of two runs?")
            sources.add(sentence)
        elif kind == "D" and sentence not in best:
            best[sentence], unfinished = tagged[3].partition("\t")[2].strip(), sentence
    missing = next(sentence for sentence in range(len(best) + 1) if sentence not in best)
    if missing < len(best) or not best:
        raise InputError(f"{name} has no line D-{missing}: is it one shard, or were long inputs skipped?")
    return [best[sentence] for sentence in range(len(best))]
