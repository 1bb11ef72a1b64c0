"""Markdown, with GitHub's tables, footnotes and formulas. Only the lines of a block that is translated change."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from markdown_it import MarkdownIt, rules_inline
from markdown_it.helpers import parseLinkLabel
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin

from ..errors import InputError
from . import pages
from .document import Document
from .segments import MAX_DEPTH, Part, Role, Syntax, joined, plain

_FRONT_MATTER = re.compile(r"(---|\+\+\+)[ \t]*\n(?!\n)(?:.*\n)*?(?:\1|\.\.\.)[ \t]*(?:\n|\Z)")
_SPECIAL = re.compile(r"[\\`*\[\]<]|(?<![^\W_])_|_(?![^\W_])|~(?=~)|&(?=#?\w+;)|#\Z")
_OPENS_A_BLOCK = re.compile(r"^(?:\d+(?=[.)](?:\s|$))|(?=[-+#=]+(?:\s|$)|>|:?-+:? *\|))", re.MULTILINE)
# What other dialects add, which CommonMark takes for text: containers, alerts, tasks, ids, citations and so on.
_SYNTAX = Syntax(
    partial(_SPECIAL.sub, r"\\\g<0>"),
    rf"{pages.TEMPLATE_TAG}|(?P<BREAK>\n?(?<![^\n]):::.*+\n?|\A\[(?:!\w++|[ xX])\]\s*+|\{{[#.:][^{{}}]*+\}}|\n: )"
    r"|(?P<WORD>\[\[[^\[\]]*+\]\]|\[[@^][^\[\]]*+\]|\[TOC\]|(?<!\w):[a-z_]++:)"
    r"|(?P<OPEN>\[)|(?P<CLOSE>\](?:\([^()]*+\)|\[[^\[\]]*+\])?)",
)


def _noting_source(rule: Any, state: Any, silent: bool) -> bool:
    """The library does not say how a link or a code span was written, so its last token gets that."""
    start, count = state.pos, len(state.tokens)
    if not rule(state, silent):
        return False
    if len(state.tokens) > count and (token := state.tokens[-1]).type in ("link_close", "image", "code_inline"):
        source = state.src[start : state.pos]
        if source[0] in "![":  # Only what follows the text. Where that text is the label, it must be spelt out.
            opening = source.index("[")
            end = parseLinkLabel(state, start + opening) - start
            source = source[end:] if source[end:] not in ("]", "][]") else "]" + source[opening : end + 1]
        token.meta["source"] = source
    return True


_PARSER = MarkdownIt("js-default", {"html": True, "maxNesting": MAX_DEPTH + 1}).use(footnote_plugin).use(admon_plugin)
_PARSER.use(dollarmath_plugin, allow_space=False, allow_digits=False, double_inline=True)
_PARSER.disable(["text_join", "footnote_tail", "footnote_inline"])
for _name in ("link", "image", "autolink", "backticks"):
    _PARSER.inline.ruler.at(_name, partial(_noting_source, getattr(rules_inline, _name.rstrip("s"))))


def rewrite(document: Document) -> str:
    text, reader, references = document.text, pages.Reader(document), {}  # type: ignore[var-annotated]
    front_lines = found[0].count("\n") + (not found[0].endswith("\n")) if (found := _FRONT_MATTER.match(text)) else 0
    tokens = _PARSER.parse("\n" * front_lines + text[found.end() if found else 0 :], references)
    starts = [0, *(found.end() for found in re.finditer("\n", text)), len(text) + 1]
    pieces, done, cell_end = [], 0, 0
    for block, token in zip([*tokens[:1], *tokens], tokens):
        if token.map and token.level >= MAX_DEPTH:
            raise InputError(f"{document.place(token.map[0] + 1)} is nested beyond the limit of {MAX_DEPTH}")
        if token.type not in ("inline", "html_block") or not token.map or not (old := token.content.strip()):
            continue
        line, is_cell = token.map[0], token.type == "inline" and block.tag in ("th", "td")
        if token.type == "html_block":
            new = joined(document.translate(reader.parts(old, line + 1), pages.SYNTAX, line + 1))
        elif block.type == "admonition_title_open":
            continue
        else:
            new = _translated(document, token, reader, references, not (is_cell or block.markup.startswith("#")))
        if is_cell:
            old, new = old.replace("|", "\\|"), new.replace("|", "\\|")
            start = text.find(old, max(cell_end, starts[line]))
            cell_end = stop = start + len(old)
        else:  # Each line of the block is the end of a line of the file, after the marks of any quotations and lists.
            lines = [one.rstrip() for one in old.split("\n")]
            at = [text.rfind(one.lstrip(), *starts[row : row + 2]) for row, one in enumerate(lines, line)]
            start, stop = at[0], at[-1] + len(lines[-1].lstrip())
            if len(lines) > 1 and new != old:
                new = new.replace("\n", "\n" + text[starts[line + 1] : at[1] - len(lines[1]) + len(lines[1].lstrip())])
        if new != old:
            pieces += [text[done:start], new]
            done = stop
    return "".join([*pieces, text[done:]])


def _translated(document: Document, token: Any, reader: pages.Reader, references: Any, begins_line: bool) -> str:
    """The new text must parse to the same links, code and tags. Where asterisks cannot mark it, HTML's tags do."""
    line, outer = token.map[0] + 1, list(reader.open)
    old = list(_parts(document, token.children, reader, line))
    new, reader.open = document.translate(old, _SYNTAX, line), outer
    if joined(new) == joined(old) and not any(child.meta.get("is_translated") for child in token.children):
        return token.content.strip()
    as_html = [Part(_as_html(part)) if _is_emphasis(part) else part for part in new]
    for parts, kinds in (new, ()), (as_html, ("em_", "strong_", "s_", "html_")):
        text = _OPENS_A_BLOCK.sub(r"\g<0>\\", joined(parts)) if begins_line else joined(parts)
        if _shape(_PARSER.parseInline(text, references)[0], kinds) == _shape(token, kinds):
            return text
    document.untranslated.append(document.place(line))
    return token.content.strip()


def _is_emphasis(part: Part) -> bool:
    return part.role in (Role.OPEN, Role.CLOSE) and part.text in ("em", "strong", "s") and part.raw[0] != "<"


def _as_html(part: Part) -> str:
    return f"<{part.text}>" if part.role is Role.OPEN else f"</{part.text}>"


def _shape(token: Any, ignored: tuple[str, ...]) -> Counter[str]:
    return Counter(child.type for child in token.children if not child.type.startswith(("text", "soft", *ignored)))


def _parts(document: Document, tokens: list[Any], reader: pages.Reader, line: int) -> Iterator[Part]:
    is_address = False
    for token in tokens:
        kind, source = token.type, token.meta.get("source")
        if kind == "html_inline":
            parts = [part for part in reader.parts(token.content, line) if part.raw]
            token.meta["is_translated"] = joined(parts) != token.content
            yield from parts
            continue
        if token.markup == "autolink" or is_address:
            is_address, part = kind != "link_close", Part(source or "", Role.WORD)
        elif kind in ("text", "text_special", "softbreak"):
            part = Part(token.markup, Role.TEXT, token.content) if kind == "text_special" else plain(token.content)
            part = plain("\n") if kind == "softbreak" else part
        elif kind == "image":
            old = list(_parts(document, token.children or [], reader, line))
            alternative = joined(old if reader.is_in_kept else document.translate(old, _SYNTAX, line))
            token.meta["is_translated"], part = (
                alternative != joined(old),
                Part(f"![{alternative}{source}", Role.SILENT),
            )
        elif token.nesting:
            part = Part(source or token.markup or "[", Role.OPEN if token.nesting > 0 else Role.CLOSE, token.tag)
        elif kind == "footnote_ref":
            part = Part(f"[^{token.meta['label']}]", Role.SILENT)
        elif kind == "hardbreak":
            part = Part("  \n")
        else:
            part = Part(source or token.markup + token.content + token.markup, Role.WORD)
        yield Part(part.raw, Role.WORD) if reader.is_in_kept else part
