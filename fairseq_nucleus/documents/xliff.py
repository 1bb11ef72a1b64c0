"""XLIFF 1.2 and 2: empty targets are filled, with the source's inline codes, and marked as a machine's."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator
from typing import Any

from lxml import etree

from ..errors import InputError
from .document import Document
from .segments import Part, Role, Syntax, joined
from .strings import MARKUP, PATTERN

# Each of these codes is closed by a later one, which refers to it.
_HALVES = {
    **dict.fromkeys(("bpt", "bx", "sc", "sm"), Role.OPEN),
    **dict.fromkeys(("ept", "ex", "ec", "em"), Role.CLOSE),
}
_ANGULARS_HALF = re.compile(r"(START|CLOSE)_(\w+?)(?:_\d+)?")
_ANGULARS_ICU = r"(?P<BREAK>\{VAR_\w+, \w+,[^{}]*+\{|\}(?:\s*+[=\w]++\s*+\{)?(?<=\{VAR_(?s:.){0,2000}))"
_SPACE = "{http://www.w3.org/XML/1998/namespace}space"


def rewrite(document: Document) -> str:
    parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, no_network=True, strip_cdata=False)
    try:
        root = etree.fromstring(document.text.encode(), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"{document.place(error.lineno or 1)} is no valid XML: {error.msg.splitlines()[0]}") from None
    if etree.QName(root).localname != "xliff":
        raise InputError(f"{document.name} is no XLIFF: its root is <{etree.QName(root).localname}>")
    if (doctype := root.getroottree().docinfo.internalDTD) and (doctype.entities() or any(root.iter(etree.Entity))):
        raise InputError(f"{document.name} has entities of its own, which are not expanded: write their text out")
    for owner in [root, *root.iterfind("{*}file")]:
        document.check_language(owner.get("trgLang") or owner.get("target-language"))
    if not sum(_fill(document, unit) for unit in list(root.iter("{*}trans-unit", "{*}segment"))):
        return document.text
    if root.get("srcLang"):  # Version 2 demands a language where there are targets.
        root.set("trgLang", root.get("trgLang") or document.language or "und")
    if document.language:
        for file in root.iterfind("{*}file[@source-language]"):
            file.set("target-language", file.get("target-language") or document.language)
    declaration = "".join(re.findall(r"\A<\?xml\s[^>]*>\s*", document.text))
    end = document.text[len(document.text.rstrip()) :]
    return declaration + etree.tostring(root.getroottree(), encoding="unicode") + end


def _fill(document: Document, unit: Any) -> bool:
    sources, target = [*unit.iterfind("{*}source"), *unit.iterfind("{*}seg-source")], unit.find("{*}target")
    if not sources or _inherited(unit, "translate") == "no" or not _is_empty(target, sources[-1], unit):
        return False
    source, key = sources[-1], unit.get("id") or unit.getparent().get("id") or "source"
    pattern = PATTERN if _inherited(source, _SPACE) == "preserve" else MARKUP
    syntax, failures = Syntax(_escaped, f"{_ANGULARS_ICU}|{pattern}"), len(document.untranslated)
    text = joined(document.translate(_parts(source), syntax, source.sourceline, key))
    if not text or len(document.untranslated) > failures:
        return False
    if target is None:
        before = unit[0].getprevious() if source.getprevious() is None else source.getprevious()
        target = etree.Element(etree.QName(etree.QName(source).namespace, "target"))
        target.tail, source.tail = source.tail, unit.text if before is None else before.tail
        unit.insert(unit.index(source) + 1, target)
        target.attrib.update({name: value for name, value in source.items() if name == _SPACE})
    content = etree.fromstring(f"<target>{text}</target>")
    target.text, target[:] = content.text, content[:]
    if etree.QName(unit).localname == "segment":
        unit.attrib.update({"state": "translated", "subState": "nucleus:mt"})
    else:
        target.attrib.update({"state": "needs-review-translation", "state-qualifier": "mt-suggestion"})
    return True


def _inherited(element: Any, name: str) -> str | None:
    return next((one.get(name) for one in [element, *element.iterancestors()] if one.get(name)), None)


def _is_empty(target: Any, source: Any, unit: Any) -> bool:
    """Some tools begin with a copy of the source, and say so."""
    if target is None:
        return True
    is_new = (target.get("state") or unit.get("state")) in ("new", "needs-translation", "initial")
    text, has_codes = "".join(target.itertext()), any(one.get("mtype") != "seg" for one in target)
    return not (text.strip() or has_codes) or (is_new and text == "".join(source.itertext()))


def _escaped(text: str) -> str:
    return html.escape(text, quote=False).replace("\r", "&#13;")


def _texts(text: str | None) -> list[Part]:
    return [Part(_escaped(piece), Role.TEXT, piece) for piece in re.split("([&<>\r])", text or "")]


def _parts(element: Any) -> Iterator[Part]:
    yield from _texts(element.text)
    for code in element:
        name = etree.QName(code).localname if isinstance(code.tag, str) else "comment"
        if name in ("g", "pc", "mrk") and code.get("translate") != "no" and code.get("mtype") != "protected":
            shell = etree.Element(code.tag, code.attrib, code.nsmap)
            shell.text = "\n"  # An attribute's line break is written as a reference.
            start, end = etree.tostring(shell, encoding="unicode").split("\n")
            roles = (Role.BREAK, Role.BREAK) if code.get("mtype") == "seg" else (Role.OPEN, Role.CLOSE)
            yield from [Part(start, roles[0], name), *_parts(code), Part(end, roles[1], name)]
        else:
            role, key = _HALVES.get(name, Role.WORD), code.get("startRef") or code.get("rid") or code.get("id", "")
            if half := _ANGULARS_HALF.fullmatch(key):
                role, key = Role.OPEN if half[1] == "START" else Role.CLOSE, half[2]
            yield Part(etree.tostring(code, encoding="unicode", with_tail=False), role, key)
        yield from _texts(code.tail)
