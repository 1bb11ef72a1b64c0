"""Decodes with a `TextDecoder`, as a JSON job file says, and writes each run's result over that file.

It is run as a script, also with an earlier commit's package, so it imports only what that has too.
"""

from __future__ import annotations

import json
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from fairseq_nucleus import TextDecoder
from fairseq_nucleus.search import Penalty
from fairseq_nucleus.settings.decode import DecodeSettings
from nucleus_scripts.benchmark.peer_worker import peak_bytes

_WARM_UP_CHARACTERS = 60
_apply_penalty = Penalty.apply
counts: Any = Counter()


def _timed_penalty(*args: Any) -> Any:
    start = time.perf_counter()
    result = _apply_penalty(*args)
    counts["penalty_seconds"] += time.perf_counter() - start
    return result


def _known(settings: dict[str, Any]) -> dict[str, Any]:
    """A commit that has no setting to turn a default off does not have that default."""
    unknown = {name for name in settings if name == "raw" or name.startswith("no_")} - DecodeSettings.declared().keys()
    return {name: value for name, value in settings.items() if name not in unknown}


def _run(decoder: Any, sources: list[str], run: dict[str, Any]) -> dict[str, Any]:
    settings = _known(run["settings"])
    decoder([sources[-1][:_WARM_UP_CHARACTERS]], **settings)  # It packs the weights.
    calls = [([source], settings) for source in sources] if run["one_call_each"] else [(sources, settings)]
    if run["own_draft"]:
        drafts = [record["text"] for record in decoder(sources, **settings)]
        calls = [([source], {**settings, "draft": [draft]}) for source, draft in zip(sources, drafts)]
    counts.clear()
    start = time.perf_counter()
    records = [record for lines, keywords in calls for record in decoder(lines, **keywords)]
    counts.update(seconds=time.perf_counter() - start, peak_bytes=peak_bytes())
    for trace in filter(None, (record["trace"] for record in records)):
        counts.update(rows=trace["rows"], passes=trace.get("passes", 0))
    return {"texts": [record["text"].strip() for record in records], **counts}


def main() -> None:
    path = Path(sys.argv[1])
    job = json.loads(path.read_text())
    decoder = TextDecoder(job["model"], output_format="jsonl", quiet=True, **_known(job["settings"]))
    if job["settings"]["cpu"]:  # A GPU's calls return before they finish.
        Penalty.apply = _timed_penalty  # type: ignore[method-assign, assignment]
    path.write_text(json.dumps([_run(decoder, job["sources"], run) for run in job["runs"]]))


if __name__ == "__main__":
    main()
