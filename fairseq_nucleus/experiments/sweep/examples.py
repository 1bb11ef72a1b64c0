"""A sweep's test set, from text or from binarized data."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...api.data_bin import read_data_bin
from ...backports import zip
from ...conventions import Conventions, Side
from ...errors import InputError, SettingsError
from ...files.lines import Line
from ...files.text import TextFile, line_pairs
from ...metrics.suspects import UNKNOWN, Input
from ...settings.generator import GeneratorSettings
from ...settings.option import refuse_without
from ...settings.sweep import SweepSettings
from ...text.sources import SourceEncoder, SourceLine

logger = logging.getLogger("fairseq_nucleus")

# These act on a line as it is tokenized.
_OF_EACH_LINE = ("glossary", "terms_field", "target_prefix", "target_prefix_field", "keep_placeholders", "keep")


class Examples(NamedTuple):
    name: str
    sources: list[SourceLine]
    texts: list[str]
    references: list[str]
    more_references: Sequence[list[str]] = ()  # one list for each further file
    reference_ids: list[list[int]] | None = None  # where the model's tokenizer cannot give them

    def as_stored(self, line: int, with_tokens: bool) -> dict[str, Any]:
        """Under "given", it has what the line's outputs are judged against, beyond the source's text."""
        source, plain = self.sources[line], Input(self.texts[line])
        facts = {key: value for key, value in source.input._asdict().items() if value and value != getattr(plain, key)}
        stored = {"id": line, "source": self.texts[line], "given": facts, "reference": self.references[line]}
        if self.more_references:
            stored["more_references"] = [more[line] for more in self.more_references]
        if with_tokens:
            stored["tokens"] = source.tokens
        return stored


def is_open_ended(model: Conventions, settings: SweepSettings) -> bool:
    """With a template and references, a language model is judged as a translator or a summarizer is."""
    has_references = (
        settings.explicit("reference", "reference_field", "reference_column") or settings.binarized_test_set
    )
    return model.is_open_ended or (model.continues and not has_references)


def check_data_flags(settings: SweepSettings, tune_on: Sequence[str], continues: bool, needs_references: bool) -> None:
    data, of_sources = settings.data, settings.decoding.sources.declared()
    if continues and settings.binarized_test_set:
        refuse_without(
            "a model with a source: a language model takes prompts from --source", settings.explicit("data_bin")
        )
    if not continues:
        refuse_without("a language model without a template", settings.explicit("prompt_tokens"))
    if data.prompt_tokens:
        unused = settings.explicit(
            *of_sources, "translates", "reference", "reference_field", "reference_column", *_OF_EACH_LINE
        )
        unused.update(settings.explicit("chat", "prompt_template"))
        refuse_without("whole prompts, without --prompt-tokens", unused)
    lacks_references = needs_references and not (
        settings.binarized_test_set or data.names_references or data.prompt_tokens
    )
    if (data.prompt_tokens and tune_on[1:]) or (len(tune_on) == 1 and lacks_references):
        raise SettingsError("--tune-on takes a source file and its references, or a split of --data-bin")
    if settings.binarized_test_set:
        refuse_without(
            "--source", settings.explicit(*of_sources, "field", "column", "chat", "prompt_template", *_OF_EACH_LINE)
        )
        if not (data.reference or tune_on[1:]):
            refuse_without("--reference", settings.explicit("reference_field", "reference_column", "encoding"))
    else:
        refuse_without("--data-bin, without --source", settings.explicit("gen_subset"))
        if lacks_references and not data.reference:
            raise SettingsError("--source needs --reference, or --reference-field if it holds the references too")


def read_examples(
    model: Conventions, settings: SweepSettings, source: str, *references: str, needs_task: bool
) -> Examples:
    """`source` is a file, or a split of the binarized data."""
    data, reading, reference = settings.data, settings.decoding.reading, next(iter(references), None)
    if settings.binarized_test_set:
        examples = _from_data_bin(model, settings, source, reference)
    elif data.prompt_tokens:
        examples = from_documents(
            model,
            TextFile.of_sources(source, reading),
            data.prompt_tokens,
            settings.decoding.searching.max_new_tokens,
        )
    else:
        file = TextFile.of_sources(source, reading, model.is_open_ended)
        if reference or data.names_references:
            pairs = list(line_pairs(file, _references(settings, reference or source, model.is_open_ended)))
        else:
            pairs = [(line, Line()) for line in file.parsed()]
        encoder = SourceEncoder(model, settings.decoding, needs_task)
        sources, texts = [encoder(line) for line, _ in pairs], [line.text for line, _ in pairs]
        examples = Examples(Path(source).name, sources, texts, [line.text for _, line in pairs])
        encoder.summarize().log()
    if all(source.is_blank for source in examples.sources):
        raise InputError(f"{source} has no text")
    more = [list(_references(settings, path, model.is_open_ended)) for path in references[1:]]
    for path, lines in zip(references[1:], more, strict=True):
        if len(lines) != len(examples.sources):
            raise InputError(f"{examples.name} has {len(examples.sources):,} lines, but {path} has {len(lines):,}")
    return examples._replace(more_references=more)


def from_documents(model: Conventions, file: TextFile, size: int, most_new: int | None) -> Examples:
    """Each document's first `size` tokens are the prompt, and those after them the human continuation."""
    if size > model.max_source_tokens:
        raise SettingsError(f"--prompt-tokens must be at most {model.max_source_tokens:,}, got {size}")
    examples = Examples(Path(file.name).name, [], [], [])
    for line, text in enumerate(file):
        symbols = model.source.tokenizer.encode(text)
        if len(symbols) <= size:
            raise InputError(
                f"{file.name}, line {line + 1:,} has {len(symbols)} tokens: none follows the prompt's {size}"
            )
        prompt, rest = symbols[:size], symbols[size:][: most_new or GeneratorSettings.max_len_b]
        examples.texts.append(model.text_of(" ".join(prompt)))
        examples.sources.append(SourceLine(line, prompt, model.source.index(prompt), False, Input(examples.texts[-1])))
        examples.references.append(model.text_of(" ".join(rest)))
    return examples


def _references(settings: SweepSettings, path: str, keeps_spaces: bool = False) -> TextFile:
    return TextFile.of_role("reference", path, settings.decoding.reading.encoding, settings.data, keeps_spaces)


def _from_data_bin(model: Conventions, settings: SweepSettings, split: str, reference: str | None) -> Examples:
    folder = Path(str(settings.binarized_test_set))
    name = f"the split {split} of {folder}"
    lines = read_data_bin(model, folder, split, model.source)
    if lines is None:
        raise InputError(f"{folder} has no split {split} for {model.source.language}-{model.target.language}")
    for number, tokens in enumerate(lines, 1):
        if len(tokens) > model.max_source_tokens:
            raise InputError(f"line {number:,} of {name} is above the limit of {model.max_source_tokens:,} tokens")

    def texts(rows: list[list[int]], side: Side) -> list[str]:
        # An escaped <unk> matches no <unk> of an output.
        return [side.tokenizer.decode(side.dictionary.string(row, escape_unk=True)).strip() for row in rows]

    targets = read_data_bin(model, folder, split, model.target)
    if reference:
        references = list(_references(settings, reference))
    elif targets is None:
        raise InputError(f"{name} has no references: name a file of them")
    else:
        logger.warning(f"scoring against the binarized references of {split}, which may have lost text: name raw ones")
        references = texts(targets, model.target)
    if len(references) != len(lines):
        raise InputError(f"{name} has {len(lines):,} lines, but there are {len(references):,} references")
    encoder, shown, sources = SourceEncoder(model, settings.decoding), texts(lines, model.source), []
    for line, tokens in enumerate(lines):
        unknown = [UNKNOWN] if model.source.dictionary.unk() in tokens else []
        sources.append(SourceLine(line, [], tokens, False, encoder.as_input(shown[line])._replace(unknown=unknown)))
    return Examples(f"{folder.resolve().name} ({split})", sources, shown, references, reference_ids=targets)
