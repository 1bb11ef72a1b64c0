"""The closing log of a run. It is counted from the results, so a resumed run ends as an uninterrupted one does."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..metrics.suspects import UNKNOWN, Fault, is_cut
from ..rules.word_lists import unused_glossary
from ..settings.generator import GeneratorSettings

logger = logging.getLogger("fairseq_nucleus")

_LISTED = 5
# For each kind of fault, what the log says of it, and what the user can do.
_FINDINGS = {
    "loop": ("outputs loop", "Add --retry-loops"),
    "cut": ("outputs were ended by the length limit", "Unless they loop, raise --max-new-tokens or --max-len-b"),
    "empty": ("outputs are empty", "Try a lower --beam, a higher --min-len, or reranking by length"),
    "short": ("outputs are far shorter than a translation should be", "if they are no translations, --translates no"),
    "unknown": (
        f"lines hold text that the model's vocabulary lacks, or got {UNKNOWN}",
        "The sources are sound, but the model cannot write such text",
    ),
    "truncated": ("lines were truncated", "Shorten or split them"),
    "term": (
        "outputs lack a term or a placeholder",
        "Check them: the model may have left out those words, or the length limit or --ban may rule the term out",
    ),
    "number": ("translations change a number", "Check them, or protect numbers with --keep '[0-9][0-9.,]*[0-9]'"),
    "copied": (
        "outputs are their source, untranslated",
        "Check the languages and the task; if they are no translations, --translates no",
    ),
    "omitted": ("translations leave out a part of their source", "Check them, or split or simplify those sentences"),
    "skipped": ("lines were skipped, and have an empty result", "Mend them, and decode them again"),
}


@dataclass
class Notes:
    """What the results do not show. Workers and shards store its fields as JSON."""

    proof_scope: str = ""  # what a provably exact result is the best of
    glossary: str = ""  # its name
    has_term: bool = False  # whether any line has a term of the glossary
    absent_terms: int = 0  # those of --terms-field that their source lacks
    first_absent: str = ""
    draft_field: str = ""
    has_draft: bool = False
    known_tasks: str = ""  # the model's, in words
    has_task: bool = False  # whether a flag or any line names a task
    task_advice: str = ""
    lacks_chat: bool = False  # A chat model was given plain text.
    why_unknown: str = ""  # the end of a sentence about text that the vocabulary lacks
    unknown_advice: str = ""

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Notes:
        return cls(**{name: values[name] for name in vars(cls()) if name in values})

    def add(self, later: Notes) -> None:
        """Of each note, the first that says something stays. Only the absent terms add up."""
        absent_terms = self.absent_terms + later.absent_terms
        for name, value in vars(later).items():
            setattr(self, name, getattr(self, name) or value)
        self.absent_terms = absent_terms


@dataclass
class Summary:
    """It says only what it was told: fairseq's commands add searches, `prepare` adds sources, and `decode` both."""

    settings: GeneratorSettings
    truncates: bool = False
    may_split: bool = False
    shard: tuple[int, int] = (0, 1)  # its number, and how many there are
    lines: int = 0
    counts: Counter[str] = field(default_factory=Counter)  # of the searches' rows, steps and so on
    faults: Counter[str] = field(default_factory=Counter)  # the lines that have each kind
    examples: dict[str, list[tuple[int, str]]] = field(default_factory=dict)  # by kind: line numbers and details
    notes: Notes = field(default_factory=Notes)
    places: list[str] = field(default_factory=list)  # where each line stands in its file, if it is a document's segment

    def add_search(self, trace: dict[str, Any], hypotheses: int) -> None:
        self.counts.update(
            sentences=1,
            rows=trace["rows"],
            steps=len(trace["widths"]),
            provable=trace["exact"] is not None,
            exact=bool(trace["exact"]),
            short_lists=hypotheses < self.settings.nbest,
            guided=trace.get("guided", False),
            at_limit=is_cut(trace),
            below_min_len=trace.get("limit", self.settings.min_len) < self.settings.min_len,
        )

    def add_line(self, faults: list[Fault]) -> None:
        """The lines must come in the input's order."""
        number = self.shard[0] + self.lines * self.shard[1] + 1
        self.lines += 1
        for kind, detail in {fault["kind"]: fault["detail"] for fault in reversed(faults)}.items():
            self.faults[kind] += 1
            if self.faults[kind] <= _LISTED:
                self.examples.setdefault(kind, []).append((number, detail))

    def log(self) -> None:
        self._log_searches()
        self._log_faults()
        self.log_likely_mistakes()

    def _log_searches(self) -> None:
        counts, settings = self.counts, self.settings

        def share(name: str) -> str:
            return f"{counts[name]:,} of {counts['sentences']:,}"

        if counts["sentences"]:
            logger.info(f"decoded {counts['rows']:,} rows, {counts['rows'] / counts['steps']:.2f} a step")
        if counts["guided"]:
            logger.info(f"{share('guided')} sentences were decoded again, for their terms or bans")
        if counts["provable"]:
            logger.info(f"{share('exact')} results are provably exact: the best {self.notes.proof_scope}")
        if counts["short_lists"]:
            logger.warning(f"{share('short_lists')} sentences have fewer than --nbest {settings.nbest} hypotheses")
        if counts["at_limit"] and not self.lines:  # Lines have this among their faults.
            logger.warning(f"{share('at_limit')} outputs were ended by the length limit")
        if counts["below_min_len"]:
            logger.warning(
                f"{share('below_min_len')} sentences have a length limit below --min-len {settings.min_len}, "
                "and end at that limit"
            )
        if counts["retried"]:
            logger.info(
                f"mended {counts['mended']:,} lines, and could not mend {counts['retried'] - counts['mended']:,}"
            )

    def _log_faults(self) -> None:
        """Sources that were only read, and not decoded, have counts but no examples."""
        faults, of_all = self.faults, f"of {self.lines:,}"
        if self.truncates and "truncated" not in self.examples:
            level = logging.WARNING if faults["truncated"] else logging.INFO
            logger.log(level, f"truncated {faults['truncated']:,} {of_all} lines")
        if faults["unknown"] and "unknown" not in self.examples:
            why = self.notes.why_unknown
            logger.warning(f"{faults['unknown']:,} {of_all} lines hold text that the model's vocabulary lacks{why}")
        for kind in filter(self.examples.get, _FINDINGS):
            # What is unknown or lacking differs from line to line, and is what a user must mend.
            has_details = kind in ("unknown", "term", "number", "skipped")
            places = ("; " if self.places else ", ").join(
                f"{self._name(line)} ({detail})" if has_details or not place else self._name(line)
                for place, (line, detail) in enumerate(self.examples[kind])
            )
            listing = places if self.places else f"lines {places}" if faults[kind] > 1 else f"line {places}"
            more = " and more" if faults[kind] > _LISTED else ""
            logger.warning(f"{faults[kind]:,} {of_all} {_FINDINGS[kind][0]}: {listing}{more}. {self._remedy(kind)}")

    def _name(self, line: int) -> str:
        return self.places[line - 1] if self.places else f"{line:,}"

    def _remedy(self, kind: str) -> str:
        usual = _FINDINGS[kind][1]
        if kind == "short":
            return f"{'Try a higher --lenpen' if self.may_split else 'For paragraphs, add --split-sentences'}; {usual}"
        if kind == "loop" and self.counts["retried"]:
            return "Try a higher --repetition-penalty on those"
        return self.notes.unknown_advice or usual if kind == "unknown" else usual

    def log_likely_mistakes(self) -> None:
        notes = self.notes
        if notes.glossary and not notes.has_term:
            logger.warning(unused_glossary(notes.glossary))
        if notes.absent_terms:
            logger.warning(
                f"{notes.absent_terms:,} terms of --terms-field are not in their source as whole words, "
                f"and so are not applied. The first is {notes.first_absent}"
            )
        if notes.draft_field and not notes.has_draft:
            logger.warning(f"no line has a draft in --draft-field {notes.draft_field}")
        if notes.task_advice:
            logger.warning(notes.task_advice)
        if notes.lacks_chat:
            logger.warning("this is a chat model, and it was given plain text to continue: for answers, add --chat")
        if notes.known_tasks and not notes.has_task:
            logger.warning(
                "no line begins with a task, and there is no --source-prefix: "
                f"the model's config has {notes.known_tasks}"
            )
