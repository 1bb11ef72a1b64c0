"""A checkpoint with its dictionaries and tokenizers: as `import` writes it, as a download unpacks, or as trained."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq.data import data_utils

from ...backports import zip
from ...conventions import UNNAMED_LANGUAGES, Conventions, Side, SpecialTokens
from ...errors import InputError, SettingsError
from ...languages import Languages, Pair, is_translation, source_language
from ...settings.model import PRESET_OF_DOWNLOAD, PRESETS, ModelSettings
from ...settings.option import as_words, path_word, refuse_without
from . import locations, training
from .loading import FAIRSEQ_MAX_POSITIONS, CheckpointSettings, wrong_dictionary
from .locations import DictionaryFile, file_languages, find_dictionary
from .manifest import ModelManifest
from .prompt_pattern import names_languages
from .prompts import with_template
from .subwords import TokenizerSpec, is_control
from .tokenizers import Tokenizer, TokenizerChoice


class ModelFolder:
    """`path` is the folder, or a checkpoint in it."""

    def __init__(self, path: Path, settings: ModelSettings | None = None) -> None:
        self._settings = settings = settings or ModelSettings()
        self.path = path.parent if path.is_file() else path
        self.checkpoints = locations.find_checkpoints(path, settings.path)
        self.trusted = settings.trust_checkpoint
        self._stored = stored = CheckpointSettings.read(self.checkpoints[0], self.trusted)
        self._described = ModelManifest.read(self.path)
        self._chat = self._described.chat if settings.chat else None
        if settings.chat and self._chat is None:
            raise SettingsError("--chat needs a model with a chat template, and this has none: try --prompt-template")
        self.task, self.unsupported = stored.task, {} if settings.preset else self._described.unsupported
        training.check_task(stored, self.checkpoints[0], settings)
        self._preset = settings.preset or self._preset_of_download()
        self._data = self._data_folder()
        self.languages: Languages | None = stored.imported.languages if stored.imported else None
        pair, names = self._load_vocabularies()
        source, target = (vocabulary.dictionary for vocabulary in self.vocabularies)
        tokens = stored.imported.tokens if stored.imported else SpecialTokens()
        if stored.add_bos_token:
            tokens = replace(tokens, start=target.bos())
        if self.languages:
            tokens = self.languages.tagging(tokens, pair, source, target)
        spoken = [language or unnamed for language, unnamed in zip(pair, names, strict=True)]
        self.tokenizers = self._load_tokenizers(names, spoken)
        limit, after = stored.max_source_positions - tokens.source_room, () if stored.continues else (source.eos(),)
        if stored.continues:  # a prompt must leave room for one more token
            limit = (stored.max_target_positions or stored.tokens_per_sample) - 1 - tokens.reads_start
        before = (source.bos(),) if self._has_source_bos(names) else ()
        self.conventions = Conventions(
            source=Side(spoken[0], source, self.tokenizers[0], before=before, after=after),
            target=Side(spoken[1], target, self.tokenizers[1], after=after),
            tokens=tokens,
            continues=stored.continues,
            max_source_tokens=limit,
            defaults=self._defaults(),
            sampling={} if settings.preset else self._described.sampling,
            # Flan-T5 and T5 1.1, which are gated, have a copy of the first T5's tasks but were not trained on them.
            prefixes=() if stored.gated else self._described.prefixes,
            translates=not stored.continues and is_translation(pair, self.languages),
            written_in=source_language(pair, self.languages),
            task_settings=self._described.tasks,
            can_chat=self._described.chat is not None and not settings.special_tokens,
        )
        if settings.chat or settings.prompt_template:
            self.conventions = with_template(self.conventions, settings, self._described.chat, self.tokenizers[0])

    @property
    def is_imported(self) -> bool:
        return self._stored.imported is not None

    @property
    def knows_capitals(self) -> bool:
        return self.tokenizers[0].spec.is_numbered or not self.vocabularies[0].is_lower_cased

    def _preset_of_download(self) -> str | None:
        if not self._stored.is_bart or self._described.decoding is not None or self._settings.is_earlier_run:
            return None
        return PRESET_OF_DOWNLOAD.get(Path(os.path.abspath(self.checkpoints[0])).parent.name)

    def _data_folder(self) -> Path:
        if (named := self._settings.data_bin) is None:
            return locations.dictionary_folder(self.path, self.checkpoints[0], self._stored)
        if not Path(named).is_dir():
            raise InputError(f"--data-bin must be a folder, got {named!r}")
        return Path(named)

    def _load_vocabularies(self) -> tuple[Pair, tuple[str, str]]:
        """Returns the languages as the model spells them, and as the names of its files do."""
        stored, settings, data = self._stored, self._settings, self._data
        asked = settings.source_lang, settings.target_lang
        several = training.of_task(stored, self.checkpoints[0], [self.path, data], settings.lang_dict)
        if several is None:
            refuse_without("one of fairseq's multilingual models", settings.explicit("lang_dict"))
        self.languages = several.languages if several else self.languages
        is_indictrans = all((data / f"dict.{side}.txt").is_file() for side in training.INDICTRANS_SIDES)
        pair, names = asked, UNNAMED_LANGUAGES
        if self.languages == Languages() and (names_languages(settings) or self._described.chat):
            self._check_template_takes_languages()
        elif self.languages:
            if settings.data_bin and not any(asked):
                asked = data_utils.infer_language_pair(data)
            pair = self.languages.choose(asked)
            if several and (missing := self.languages.missing(pair)):
                raise SettingsError(missing)
            if several or not (data / "dict.source.txt").is_file():
                names = pair[0] or names[0], pair[1] or names[1]
        elif is_indictrans:
            names = training.INDICTRANS_SIDES
        else:
            training.check_direction(stored, data, settings)
            pair = names = file_languages(data, asked, stored)
        self.vocabularies = [self._load_vocabulary(side, names[side], several) for side in (0, 1)]
        # With SRC and TGT as its languages, the text has its tags already.
        if is_indictrans and asked != names and (tagged := training.of_indictrans(self.vocabularies[0].dictionary)):
            self.languages, pair = tagged, tagged.choose(asked)
            if not (settings.explicit("tokenizer", "post_process", "data_bin") or settings.is_earlier_run):
                raise SettingsError(
                    "IndicTrans2 reads only text that its own scripts have normalized, tokenized and masked: "
                    "run those, and add --tokenizer space"
                )
        return pair, names

    def _check_template_takes_languages(self) -> None:
        """For a model that has no languages of its own."""
        chat, asked = self._described.chat, self._settings.explicit("source_lang", "target_lang")
        if names_languages(self._settings):
            return
        if not (chat and chat.takes_languages):
            refuse_without("{source_lang} or {target_lang} in --prompt-template, for this model", asked)
        elif not self._settings.chat:
            refuse_without("--chat", asked)

    def _load_vocabulary(self, side: int, language: str, several: training.Multilingual | None) -> DictionaryFile:
        stored, rows = self._stored, self._stored.embedding_rows[side]
        fixed = stored.fixed_dictionary or (stored.source_dict, stored.target_dict)[side]
        added, beside = several.symbols if several else (), self.path / f"dict.{language}.txt"
        # Data may be binarized with a shorter dictionary than the model's fixed one, as M2M-100's is.
        folder = self.path if fixed and locations.has_dictionary(self.path) else self._data
        vocabulary = DictionaryFile.load(find_dictionary(folder, language, fixed), added, rows)
        symbols = vocabulary.dictionary.symbols
        if self.is_imported and not beside.is_file():
            beside = self.path / f"dict.{UNNAMED_LANGUAGES[side]}.txt"
        has_another = beside != vocabulary.file and beside.is_file() and not fixed
        if has_another and DictionaryFile.load(beside, added, rows).dictionary.symbols != symbols:
            raise InputError(
                f"{vocabulary.file} is not the model's dictionary, {beside}: the data was binarized for another"
            )
        # Other tasks add symbols of their own. BART keeps a row for <mask>, which fairseq drops.
        if stored.task in training.KNOWN_TASKS and rows not in (None, len(symbols), len(symbols) + stored.is_bart):
            raise wrong_dictionary(str(vocabulary.file), len(symbols), str(self.checkpoints[0]), rows)
        return vocabulary

    def _load_tokenizers(self, names: tuple[str, str], languages: list[str]) -> list[Tokenizer]:
        folders = locations.tokenizer_folders(self.path, self.checkpoints[0], self._data)
        choice = TokenizerChoice(folders, self.checkpoints[0], self._stored, self._settings)
        described = self._described.tokenizers or (None, None)
        specs = (choice.spec(UNNAMED_LANGUAGES[side], names[side], languages[side], described[side]) for side in (0, 1))
        source, target = map(self._with_controls, map(self._in_its_case, specs, self.vocabularies))
        first = Tokenizer(source)
        shared = replace(target, language=source.language) == source
        return [first, Tokenizer(target, first.subwords if shared else None)]

    def _in_its_case(self, spec: TokenizerSpec, vocabulary: DictionaryFile) -> TokenizerSpec:
        """An imported model's own tokenizer knows whether to lower-case."""
        settings = self._settings
        is_decided = spec.lowercase != "no" or self.is_imported or settings.no_lowercase or settings.is_earlier_run
        if is_decided or spec.is_numbered or not vocabulary.is_lower_cased:
            return spec
        return replace(spec, lowercase="after Moses", added=(*spec.added, *vocabulary.tags_with_capitals))

    def _with_controls(self, spec: TokenizerSpec) -> TokenizerSpec:
        if self._chat is not None:
            spec = replace(spec, controls=tuple(dict.fromkeys([*spec.controls, *self._chat.markers])))
        if not spec.reads_specials:
            return spec
        controls = filter(is_control, self.vocabularies[0].dictionary.symbols)
        return replace(spec, added=(*spec.added, *controls))

    def _has_source_bos(self, names: tuple[str, str]) -> bool:
        stored, asked = self._stored, self._settings.source_bos
        if asked is not None:
            if stored.continues:
                raise SettingsError(f"--source-bos {asked} needs a model with a source")
            return asked == "yes"
        if not stored.is_bart or self._described.decoding is not None:
            return stored.is_bart or (stored.prepend_bos and stored.task == training.MBART_TASK)
        is_published = self._preset is not None or self._settings.is_earlier_run
        return training.bart_reads_bos(stored, self._data, names[0], self.vocabularies[0].dictionary, is_published)

    def _defaults(self) -> dict[str, Any]:
        if self._preset is None:
            return self._described.decoding or {}
        preset = PRESETS[self._preset]
        return {name: value for name, value in preset.items() if name != "force_bos" or self._stored.is_bart}

    def files(self) -> list[Path]:
        of_tokenizers = dict.fromkeys(path for tokenizer in self.tokenizers for path in tokenizer.spec.files)
        return [*self.checkpoints, *(vocabulary.file for vocabulary in self.vocabularies), *of_tokenizers]

    def parts(self) -> list[Path]:
        """Its `files` and its folder, for `refuse_overwriting`."""
        return [*self.files(), self.path]

    def loading_flags(self) -> list[str]:
        """What `fairseq-generate` needs to load the model, with data that `prepare` wrote."""
        words, conventions = ["--path", os.pathsep.join(map(path_word, self.checkpoints))], self.conventions
        if conventions.max_source_tokens > FAIRSEQ_MAX_POSITIONS and not conventions.is_open_ended:
            words += ["--max-source-positions", str(conventions.max_source_tokens)]
        return words + as_words({"trust_checkpoint": True} if self.trusted else {})

    def generate_flags(self, task: str = "") -> list[str]:
        """What `fairseq-generate` needs to decode to plain text with the model's own settings, and its `task`'s."""
        conventions, text = self.conventions, self.tokenizers[1].stock_flags()
        text = ["--bpe", "nucleus"] if text is None else text
        languages = conventions.source.language, conventions.target.language
        if languages != UNNAMED_LANGUAGES and not conventions.is_open_ended:
            text += ["-s", languages[0], "-t", languages[1]]
        stored = {**conventions.defaults, **conventions.task_settings.get(task, {})}
        settings = {name: value for name, value in stored.items() if (name, value) != ("beam", 1)}
        return [*self.loading_flags(), *text, *as_words(settings)]
