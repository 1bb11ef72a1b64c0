"""An explanation as a tree for a terminal, or as one page. Text from the user or the model stays text in both."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape
from pathlib import Path
from string import Template

from ...files.line_breaks import text_line
from ...files.output_file import visible
from ...text.words import Word
from .explanation import Explanation
from .steps import FINISHED, KEPT, ShownCandidate, ShownPrefix

_PREFIXES, _CUT, _CHARACTERS = 8, 2, 70  # the most that are shown


def _shown(found: Explanation, step: list[ShownPrefix]) -> Iterator[tuple[ShownPrefix, list[ShownCandidate]]]:
    """The best prefixes and their best cut candidates, with all that lies on the way of the two texts."""
    texts = [found.tokens, *([found.rival.tokens] if found.rival else [])]

    def is_on_the_way(tokens: tuple[int, ...]) -> bool:
        return any(text[: len(tokens)] == tokens for text in texts)

    for place, prefix in enumerate(step):
        if place < _PREFIXES or is_on_the_way(prefix.tokens):
            cut = [candidate for candidate in prefix.candidates if candidate.fate not in (KEPT, FINISHED)]
            hidden = [
                c for c in cut[_CUT:] if not is_on_the_way((*prefix.tokens, c.token)) and c.rank > 1 and not c.note
            ]
            yield prefix, [candidate for candidate in prefix.candidates if candidate not in hidden]


def _label(found: Explanation, prefix: ShownPrefix) -> str:
    text = visible(found.text_of(prefix.tokens)) or "(start)"
    return text if len(text) <= _CHARACTERS else "…" + text[1 - _CHARACTERS :]


def _mark(found: Explanation, tokens: tuple[int, ...]) -> str:
    if found.tokens[: len(tokens)] == tokens:
        return "result"
    return "rival" if found.rival and found.rival.tokens[: len(tokens)] == tokens else ""


def as_tree(found: Explanation) -> Iterator[str]:
    yield found.signature
    yield "Scores are summed log-probabilities. * is on the way to the result" + (
        ", + to the other text." if found.rival else "."
    )
    for number, step in enumerate(found.steps, 1):
        yield f"\nstep {number}"
        shown = list(_shown(found, step))
        for prefix, candidates in shown:
            yield f"  {_label(found, prefix)}  ({prefix.score:.2f})"
            for candidate in candidates:
                branch = "└" if candidate is candidates[-1] else "├"
                mark = {"result": "*", "rival": "+", "": "─"}[_mark(found, (*prefix.tokens, candidate.token))]
                piece = visible(found.model.target.piece(candidate.token))
                figures = f"{candidate.score:7.2f} {candidate.probability:7.1%}"
                yield f"  {branch}{mark} {piece:<18} {figures}  {visible(candidate.outcome)}"
        if len(step) > len(shown):
            yield f"  and {len(step) - len(shown):,} more prefixes"
    if found.rival:
        yield f"\n{found.rival.name}: {visible(found.rival.text)}\n{visible(found.loss()[1])}"
    yield f"\nThe result, with a score of {found.score:.3f}:\n{visible(text_line(found.text))}"
    for later in found.following:
        yield f"\nThe next sentence: {visible(later.source)}"
        yield from as_tree(later)


def as_page(found: Explanation) -> str:
    summary, loss, steps = _page_parts(found, "step")
    for number, later in enumerate(found.following, 2):
        own_summary, own_loss, own_steps = _page_parts(later, f"sentence-{number}-step")
        steps += f"\n<h1>Sentence {number}</h1><dl>{own_summary}</dl>{own_loss}\n{own_steps}"
    page = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return page.substitute(signature=_text(found.signature), summary=summary, loss=loss, steps=steps)


def _page_parts(found: Explanation, anchor: str) -> tuple[str, str, str]:
    """The texts, where the rival was lost, and the steps, whose ids begin with `anchor`."""
    lost, why = found.loss() if found.rival else (None, "")
    texts = {
        "Source": found.source,
        "Result": found.text,
        **({found.rival.name: found.rival.text} if found.rival else {}),
    }
    summary = "".join(f"<dt>{_text(name)}</dt><dd>{_text(text)}</dd>" for name, text in texts.items())
    summary += f'<dt>Words</dt><dd class="words" dir="auto">{"".join(_word(found, word) for word in found.words)}</dd>'
    link = "" if lost is None else f' <a href="#{anchor}-{lost + 1}">Go to that step.</a>'
    steps = []
    for number, step in enumerate(found.steps, 1):
        shown = list(_shown(found, step))
        more = f"<p>and {len(step) - len(shown):,} more prefixes</p>" if len(step) > len(shown) else ""
        body = "".join(_prefix_table(found, *each) for each in shown)
        kind = "lost" if lost == number - 1 else ""
        steps.append(
            f'<section id="{anchor}-{number}" class="{kind}"><h2>Step {number}</h2><div>{body}{more}</div></section>'
        )
    loss = f'<p class="loss">{_text(why)}{link}</p>' if why else ""
    return summary, loss, "\n".join(steps)


def _word(found: Explanation, word: Word) -> str:
    """The less sure the model is of it, the deeper is its colour."""
    source = found.sentence[slice(*word.source)] if word.source else ""
    parts = f"{_text(word.text)}<small>{word.confidence:.0%}</small><small>{_text(source)}</small>"
    return f'<span style="background: rgb(204 121 167 / {0.7 * (1 - word.confidence):.2f})">{parts}</span>'


def _prefix_table(found: Explanation, prefix: ShownPrefix, candidates: list[ShownCandidate]) -> str:
    rows = []
    for candidate in candidates:
        kind = "stays" if candidate.fate in (KEPT, FINISHED) else "cut"
        cells = (
            _text(found.model.target.piece(candidate.token)),
            f"{candidate.score:.2f}",
            f'<meter value="{candidate.probability:.4f}"></meter> {candidate.probability:.1%}',
            _text(candidate.outcome),
        )
        mark = _mark(found, (*prefix.tokens, candidate.token))
        rows.append(f'<tr class="{kind} {mark}">{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>')
    caption = f"<caption>{_text(_label(found, prefix))} <small>{prefix.score:.2f}</small></caption>"
    return f"<table>{caption}{''.join(rows)}</table>"


def _text(text: str) -> str:
    return f"<bdi>{escape(visible(text))}</bdi>"
