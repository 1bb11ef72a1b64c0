"""A model attends poorly while it reads a term that it would not have written. But that term's link is known."""

from __future__ import annotations

from collections.abc import Sequence

from ..backports import zip
from ..metrics.phrases import Glossary, Term
from .links import WordAlignment
from .spans import Span


def with_term_links(alignment: WordAlignment, terms: Sequence[Term]) -> WordAlignment:
    """Where both texts have a term equally often, the words of each form are linked to its source alone."""
    glossary = Glossary(dict(terms))
    in_source: dict[str, list[Span]] = {}
    for term, span in glossary.occurrences_in(alignment.source.text):
        in_source.setdefault(term.source, []).append(span)
    in_output: dict[str, list[Span]] = {}
    sources = {form.lower(): [source] for source, forms in terms for form in forms}
    for (_, (source, *_)), span in Glossary(sources).occurrences_in(alignment.output.text):
        in_output.setdefault(source, []).append(span)
    links = alignment.links.copy()
    for source, spans in in_source.items():
        if len(spans) == len(in_output.get(source, ())):
            for span, form in zip(spans, in_output[source], strict=True):
                words = alignment.output.words_in(form)
                shares = (links[words] + 1e-6) * alignment.source.words_in(span)
                links[words] = shares / shares.sum(1, keepdims=True)
    return alignment._replace(links=links)
