"""SRT and WebVTT: a sentence is translated whole, and its words are shared out among the lines that it had."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import pysubs2

from ..errors import InputError
from ..metrics.writing_systems import compiled, gap_after, size
from .document import Document
from .segments import Part, Role, Syntax, joined, plain, with_entities

MAX_BLANK_LINES = 1000  # in a row. The library's time grows with the square of their number.
_LONGEST_PAUSE_MS, _LONGEST_SENTENCE = 3000, 300  # Captions without punctuation are cut after so many characters.
_MID_PHRASE_COST = 8  # A line may be so many letters off its share, if it then ends at punctuation.
_TIMING = re.compile(r"^(?:.*-->|[ \t]*\d+:\d+:\d+[,.]\d+ *-).*\n?", re.MULTILINE)
_PATTERN = r"(?P<OPEN><(?P<name>[a-zA-Z]++)[^<>]*+>)|(?P<CLOSE></(?P<name>[a-zA-Z]++)>)|(?P<SILENT><\d[^<>]*+>)"
# What stays at a line's edges: dashes, speakers, positions and musical notes.
_LEAD = r"[\s\u266a\u266b]|(?P<turn>[-\u2010-\u2014](?!\d)|>>|&gt;&gt;|<v\b[^<>]*+>|\p{Lu}{2,20}:\s)|\{[^{}]*+\}"
_TAIL = r"[\s\u266a\u266b]|</v>|\{\\[^{}]*\}"
_ENDS_SENTENCE = r"(?r)(?:[\p{Sentence_Terminal}\u2026\])]|--|\u2014)[\p{Pf}\p{Pi}\"' ]*\Z"
_GOES_ON = r"(?:\.\.\.|\u2026)? ?\p{Ll}"
_OPEN_END = r"(?r)(?:\.\.\.|\u2026|\b(?P<title>Mrs?|Ms|Dr|St|Prof)\.)\Z"
# A line may end at a space that is not before punctuation, or between two characters of Chinese, Japanese or Thai.
_CUT = r"(?<![\u00ab\u00bf]) (?![?!:;\u00bb])|(?<=[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\u3001\u3002\uff0c])(?=\p{L})"


@dataclass
class _Line:
    cue: pysubs2.SSAEvent
    number: int
    start: int  # of its words in the file, after its `lead`
    lead: str
    words: str
    tail: str
    begins_cue: bool
    begins_turn: bool


def rewrite(document: Document) -> str:
    text, is_vtt = document.text, document.kind == "vtt"
    syntax = Syntax((lambda words: html.escape(words, quote=False)) if is_vtt else _without_arrows, _PATTERN)
    pieces, done = [], 0
    for lines in _sentences(_lines(document)):
        whole = "".join(line.words + gap_after(line.words) for line in lines).rstrip()
        parts = document.translate(with_entities(whole) if is_vtt else [plain(whole)], syntax, lines[0].number)
        if joined(parts) == whole:
            continue
        shown = ""
        for line, words in zip(lines, _shared(parts, [size(line.words) + 1 for line in lines], syntax)):
            before = text[done : line.start]
            if not (words or line.begins_cue):  # An empty line would end the cue.
                before = "".join(before.rpartition("\n")[::2])
            shown = words or shown  # A cue for which no word is left goes on showing the last.
            pieces += [before, shown if line.begins_cue else words]
            done = line.start + len(line.words)
    return "".join([*pieces, text[done:]])


def _without_arrows(text: str) -> str:
    return text.replace("-->", "\u2192")


def _lines(document: Document) -> Iterator[_Line]:
    """The library reads the cues. Their lines are then found in the file, of which it would write back only a part."""
    text, kind = document.text, document.kind
    if (blank := text.find("\n" * (MAX_BLANK_LINES + 2))) >= 0:
        place = document.place(text.count("\n", 0, blank) + 2)
        raise InputError(f"{place} begins more blank lines than the limit of {MAX_BLANK_LINES:,}")
    timings, number, done = list(_TIMING.finditer(text)), 1, 0
    if (kind == "vtt" and not text.startswith("WEBVTT")) or (kind == "srt" and text.strip() and not timings):
        raise InputError(f"{document.place(1)} is not the start of {'WebVTT' if kind == 'vtt' else 'SRT'} subtitles")
    for timing, stop in zip(timings, [*(one.start() for one in timings[1:]), len(text)]):
        number, done = number + text.count("\n", done, timing.start()), timing.start()
        block = text[done:stop].replace("\\N", "  ")  # The library writes that for a line break.
        if kind == "vtt":  # The next cue's name, or a note, may follow.
            block = block.partition("\n\n")[0]
        try:
            cues = list(pysubs2.SSAFile.from_string(block, kind, keep_html_tags=True))
        except ValueError:
            cues = []
        if len(cues) != 1 or "-->" not in timing[0]:
            raise InputError(f"{document.place(number)} does not begin a cue with two valid times")
        start = stop - len(text[timing.end() : stop].lstrip())
        lines = text[start : start + len(cues[0].text.replace("\\N", "\n"))].split("\n")
        edges = [_edges(line, "|<[^<>]*+>", r"|</\w*+>") for line in lines]
        if any(re.search("</?[a-zA-Z]", words) for _, words, _ in edges):  # A tag's partner may be on another line.
            edges = [_edges(line, "", "") for line in lines]
        for row, (lead, words, tail) in enumerate(edges):
            if words:
                yield _Line(
                    cues[0], number + row + 1, start + lead.end(), lead[0], words, tail, not row, bool(lead["turn"])
                )
            start += len(lines[row]) + 1


def _edges(line: str, opening: str, closing: str) -> tuple[re.Match[str], str, str]:
    lead = compiled(f"(?:{_LEAD}{opening})*+").match(line)
    tail = compiled(f"(?r)(?:{_TAIL}{closing})*").match(line, lead.end())
    return lead, line[lead.end() : tail.start()], tail[0]


def _sentences(lines: Iterator[_Line]) -> Iterator[list[_Line]]:
    group: list[_Line] = []
    for line in lines:
        if group and (not _goes_on(group[-1], line) or sum(len(one.words) for one in group) > _LONGEST_SENTENCE):
            yield group
            group = []
        group.append(line)
    if group:
        yield group


def _goes_on(last: _Line, line: _Line) -> bool:
    before, after = (re.sub("<[^<>]*>", "", one.words) for one in (last, line))
    is_apart = line.begins_turn or after.startswith(("[", "(")) or re.search("[\u266a\u266b]", last.tail + line.lead)
    if is_apart or (line.begins_cue and line.cue.start - last.cue.end > _LONGEST_PAUSE_MS):
        return False
    if end := compiled(_OPEN_END).search(before):
        return bool(end["title"] or compiled(_GOES_ON).match(after))
    is_sign = line.begins_cue and before.isupper() and not after.isupper() and len(before) > 1
    return not (is_sign or compiled(_ENDS_SENTENCE).search(before))


def _shared(parts: list[Part], weights: list[float], syntax: Syntax) -> Iterator[str]:
    """The text for each line, in proportion to its weight. A cut prefers punctuation, and a style goes on after it."""
    words: list[list[Part]] = [[]]
    for part in parts:
        if part.role is not Role.TEXT:
            words[-1].append(part)
            continue
        first, *others = compiled(f"({_CUT})").split(part.text)
        words[-1].append(plain(first))
        words += [[plain(gap), plain(word)] for gap, word in zip(others[::2], others[1::2])]
    texts = ["".join(part.text for part in word if part.role is Role.TEXT) for word in words]
    ends, done, opened = list(accumulate(map(size, texts))), 0, []  # type: ignore[var-annotated]
    for row, weight in enumerate(accumulate(weights)):
        ideal, rows_left = ends[-1] * weight / sum(weights), len(weights) - row - 1
        lasts = range(done, len(words))[: max(1, len(words) - done - rows_left)]  # Later lines need a word each.
        costs = {at: abs(ends[at] - ideal) + (_MID_PHRASE_COST if texts[at][-1:].isalnum() else 0) for at in lasts}
        cut = min(costs, key=costs.__getitem__) + 1 if costs and rows_left else len(words)
        own, reopened = [part for word in words[done:cut] for part in word], joined(opened)
        for part in own:
            opened = [*opened, part] if part.role is Role.OPEN else opened[:-1] if part.role is Role.CLOSE else opened
        line = "".join(syntax.escape(part.text) if part.role is Role.TEXT else part.raw for part in own).strip()
        yield line and reopened + line + "".join(f"</{part.text}>" for part in reversed(opened))
        done = cut
