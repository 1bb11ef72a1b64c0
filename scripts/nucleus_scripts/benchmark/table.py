"""The benchmark's table: each row's quality, work, time and memory."""

from __future__ import annotations

from statistics import mean, median

from tabulate import tabulate

from fairseq_nucleus import rescore
from fairseq_nucleus.backports import zip
from fairseq_nucleus.metrics import Metrics
from fairseq_nucleus.metrics.suspects import Input, loop_in

from .contenders import contender_of
from .trials import Bench, Results


def table(bench: Bench, results: Results, references: list[str], metric: str) -> str:
    seconds = {name: median(trial.seconds for trial in trials) for name, (_, trials) in results.items()}
    texts = {name: tuple(text.strip() for text in trials[0].texts) for name, (_, trials) in results.items()}
    of_answers = {own: _of_answers(bench, list(own)) if bench.template else {} for own in set(texts.values())}
    lines = []
    for name, (size, trials) in results.items():
        first, contender = trials[0], contender_of(name)
        scores = Metrics([metric]).score(first.texts, references)
        variants = [other for other in results if other.startswith(f"{name}@")]
        peers = [] if "@" in name else [peer for peer in (*contender.against, *variants) if peer in results]
        alike = dict.fromkeys([*peers[:1], *variants] if bench.model.conventions.continues else variants)
        timing = {
            "seconds": f"{seconds[name]:.2f}",
            "speed": ", ".join(f"{seconds[peer] / seconds[name]:.2f}x {peer}" for peer in peers),
            "same text": ", ".join(f"{sum(map(str.__eq__, texts[name], texts[one]))} as {one}" for one in alike),
            "peak GB": f"{max(trial.peak_bytes for trial in trials) / 1e9:.2f}",
        }
        if first.penalty_seconds:
            timing["in the penalty"] = f"{first.penalty_seconds / first.seconds:.1%}"
        lines.append(
            {
                "decoder": name,
                "batch": size or "default",
                **{title: f"{score:.2f}" for title, score in scores.items()},
                **of_answers[texts[name]],
                "rows": f"{first.rows:,}" if first.rows else "",
                "passes": f"{first.passes:,}" if first.passes else "",
                **(timing if contender.timed else {}),
            }
        )
    filled = {title for line in lines for title, value in line.items() if value}
    lines = [{title: value for title, value in line.items() if title in filled} for line in lines]
    return tabulate(lines, headers="keys", tablefmt="github", disable_numparse=True)


def _of_answers(bench: Bench, texts: list[str]) -> dict[str, str]:
    """The texts are scored anew, so that every decoder's are measured alike.

    Their ends are left out. Only we force one at the length limit, and so choose among cut texts by its cost.
    """
    records = rescore(bench.model.path, bench.sources, texts, cpu=bench.device == "cpu", **bench.template)
    loops = [bool(loop_in(text, Input(source))) for source, text in zip(bench.sources, texts, strict=True)]
    scores = [token["lprob"] for record in records for token in record["tokens"][:-1]]
    return {"nats a token": f"{mean(scores or [0]):.3f}", "tokens": f"{len(scores):,}", "loops": f"{mean(loops):.0%}"}
