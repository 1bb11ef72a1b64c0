"""Makes tasks build our generator under `--search`, and otherwise makes fairseq's follow a model's conventions."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from fairseq import utils
from fairseq.data.data_utils import collate_tokens
from fairseq.sequence_generator import SequenceGenerator
from fairseq.tasks import FairseqTask
from fairseq.tasks.translation import TranslationTask
from fairseq.tasks.translation_from_pretrained_bart import TranslationFromPretrainedBARTTask

from ..conventions import PAD, UNNAMED_LANGUAGES, SpecialTokens
from ..engine.building import build_rules, build_search, check_models, labels_of
from ..errors import SettingsError
from ..models.folders.manifest import ModelManifest
from ..runner.choice import own_weights
from ..runner.interface import main_input
from ..settings.search import WORD_LISTS
from . import commands
from .flags import check_keywords, constraint_order, is_fairseqs, read_config
from .generator import NucleusGenerator
from .patching import wrap, wrap_once
from .read_ahead import current_read_ahead
from .samples import RowsById, with_tags
from .word_lists import WordLists, current_printer, source_reader

# What a task may pass to its generator beyond the config.
_TASK_OPTIONS = ("eos", "symbols_to_strip_from_output", "lm_model", "lm_weight", "prefix_allowed_tokens_fn")


def install() -> None:
    setup = TranslationTask.setup_task.__func__
    TranslationTask.setup_task = classmethod(lambda cls, cfg, **options: _setup(setup, cls, cfg, **options))
    wrap(FairseqTask, "build_generator", _build)
    wrap(TranslationFromPretrainedBARTTask, "build_generator", _build_for_mbart)
    wrap(TranslationTask, "build_model", _check_validation)
    _guard_family(FairseqTask)
    FairseqTask.__init_subclass__ = classmethod(_guard_new_task)


def _setup(stock: Callable[..., Any], task_class: Any, cfg: Any, **options: Any) -> Any:
    """An imported folder has one dictionary for each side, whatever the languages."""
    asked = cfg.source_lang or UNNAMED_LANGUAGES[0], cfg.target_lang or UNNAMED_LANGUAGES[1]
    folder = Path(str(cfg.data).split(os.pathsep)[0])
    if not ((folder / "dict.source.txt").is_file() and ModelManifest.read(folder).decoding is not None):
        return stock(task_class, cfg, **options)
    cfg.source_lang, cfg.target_lang = UNNAMED_LANGUAGES
    task = stock(task_class, cfg, **options)
    task.cfg.source_lang, task.cfg.target_lang = cfg.source_lang, cfg.target_lang = asked
    return task


def _check_validation(stock: Callable[..., Any], task: Any, cfg: Any, *args: Any, **options: Any) -> Any:
    """fairseq drops a key of --eval-bleu-args that it does not know. A checkpoint opens whatever it has stored."""
    is_stored = any(args[:1]) or options.get("from_checkpoint")
    if getattr(task.cfg, "eval_bleu", False) and not is_stored:
        keywords = json.loads(task.cfg.eval_bleu_args)
        try:
            check_keywords(keywords, is_strict="search" in keywords or is_fairseqs(task))
        except SettingsError as error:
            raise SettingsError(f"in --eval-bleu-args, {error}") from None
    return stock(task, cfg, *args, **options)


def _searches(config: Any) -> bool:
    return getattr(config, "search", None) is not None


def _build(
    stock: Callable[..., Any],
    task: Any,
    models: Any,
    args: Any,
    seq_gen_cls: Any = None,
    extra_gen_cls_kwargs: dict[str, Any] | None = None,
    prefix_allowed_tokens_fn: Any = None,
) -> Any:
    if not _searches(args):
        return stock(task, models, args, seq_gen_cls, extra_gen_cls_kwargs, prefix_allowed_tokens_fn)
    options = {
        **(extra_gen_cls_kwargs or {}),
        "prefix_allowed_tokens_fn": prefix_allowed_tokens_fn or getattr(args, "prefix_allowed_tokens_fn", None),
    }
    if seq_gen_cls not in (None, SequenceGenerator):
        options[f"generator class {getattr(seq_gen_cls, '__name__', seq_gen_cls)}"] = True
    settings = read_config(args)
    if unknown := [name for name, value in options.items() if name not in _TASK_OPTIONS and value]:
        raise SettingsError(f"--search {settings.search} does not work with this task's {', '.join(unknown)}")
    if settings.lm_path and options.get("lm_model") is None:
        raise SettingsError(f"--lm-path {settings.lm_path} is loaded by fairseq-generate only")
    if getattr(args, "bf16", False):  # fairseq's commands cast models only for --fp16
        for model in filter(None, [*models, options.get("lm_model")]):
            model.bfloat16()
    of_the_task = {name: value for name, value in options.items() if name in _TASK_OPTIONS and value is not None}
    search, common = build_search(models, task.target_dictionary, settings)
    # A command's models serve nothing but decoding, unless a user's own task runs them by itself.
    if is_fairseqs(task) and args is commands.running_config():
        for model in filter(None, [*models, options.get("lm_model")]):
            own_weights(model)
    printer, words = current_printer(), task.target_dictionary
    generator = NucleusGenerator(
        models,
        words,
        search,
        settings=common,
        text_of=printer.text_of,
        rules=build_rules(words, settings.rules),
        word_lists=WordLists(settings.rules, task, printer) if settings.rules.explicit(*WORD_LISTS) else None,
        read_source=source_reader(task, printer) if settings.rules.glossary or search.reads_source else None,
        constraint_order=constraint_order(args) or "ordered",
        labels=labels_of(settings.rules.explicit()),
        **of_the_task,
    )
    commands.log_totals_at_end(generator)
    return generator


def _build_for_mbart(stock: Callable[..., Any], task: Any, models: Any, args: Any, **options: Any) -> Any:
    """This task never calls the base method. Its EOS is the target language's tag."""
    if not _searches(args):
        return stock(task, models, args, **options)
    extra = {
        **(options.pop("extra_gen_cls_kwargs", None) or {}),
        "eos": task.tgt_dict.index(f"[{task.args.target_lang}]"),
    }
    return _build(stock, task, models, args, extra_gen_cls_kwargs=extra, **options)


def _guard_family(task_class: Any) -> None:
    wrap_once(task_class, "build_generator", _build_or_refuse)
    wrap_once(task_class, "inference_step", _use_or_refuse)
    for subclass in task_class.__subclasses__():
        _guard_family(subclass)


def _guard_new_task(task_class: Any, **options: Any) -> None:
    super(FairseqTask, task_class).__init_subclass__(**options)
    _guard_family(task_class)


def _build_or_refuse(build: Callable[..., Any], task: Any, *args: Any, **kwargs: Any) -> Any:
    config: Any = args[1] if len(args) > 1 else kwargs.get("args", kwargs.get("cfg"))
    settings = read_config(config)
    models = (args[0] if args else kwargs.get("models")) or ()
    check_models(models, settings)
    generator = build(task, *args, **kwargs)
    if isinstance(generator, NucleusGenerator):
        return generator
    if settings.search is not None:
        raise SettingsError(
            f"--search {settings.search} does not work with the task {type(task).__name__}, "
            f"which builds its own generator ({type(generator).__name__})"
        )
    tokens = SpecialTokens.of(next(iter(models), None))
    _check_stock(generator, tokens, settings.generator.no_stored_rules)
    frame_stock(generator, tokens, settings.generator.force_bos)
    return generator


def _use_or_refuse(infer: Callable[..., Any], task: Any, generator: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(generator, NucleusGenerator):
        return infer(task, generator, *args, **kwargs)
    ahead = current_read_ahead()
    if ahead is not None and (results := ahead.next_results(infer, task, generator, args[0])) is not None:
        if commands.running_config() is not None:
            # It prints the sample token by token, and each read from a GPU would be a wait.
            args[1].update(utils.move_to_cpu(args[1]))
        return results
    kwargs = {name: value.of(args[1]) if isinstance(value, RowsById) else value for name, value in kwargs.items()}
    before = generator.sentences_done
    hypotheses = infer(task, generator, *args, **kwargs)
    if hypotheses != [] and generator.sentences_done == before:
        raise SettingsError(f"--search does not work with the task {type(task).__name__}, which decodes by itself")
    return hypotheses


def _check_stock(generator: Any, tokens: SpecialTokens, no_stored_rules: bool) -> None:
    """Refuse fairseq's own search where it cannot follow a model's conventions."""
    if not isinstance(generator, SequenceGenerator):
        return
    if not tokens.reads_start:
        raise SettingsError(
            "stock search puts </s> before each prompt, which changes what this model writes: add --search beam"
        )
    if tokens.rules and not no_stored_rules:
        raise SettingsError(
            "stock search cannot apply the bans, biases and penalty that the model stores: "
            "add --search beam, or --no-stored-rules"
        )


def frame_stock(generator: Any, tokens: SpecialTokens, force_bos: bool) -> None:
    """Make fairseq's own search follow a model's conventions."""
    is_tagged = bool(tokens.before_source or tokens.after_source or tokens.tag)
    if not (force_bos or is_tagged or tokens.ends):
        return
    if not isinstance(generator, SequenceGenerator):
        cause = "--force-bos does" if force_bos else "this model's language tags and end tokens do"
        raise SettingsError(f"{cause} not work with {type(generator).__name__}, which forces no tokens")
    if len(tokens.ends) > 1:
        raise SettingsError(
            "this model has several end tokens, and fairseq's own search stops at one: add --search beam"
        )
    if "generate" in vars(generator):  # a task and its base class both pass it here
        return
    generator.eos = generator.search.eos = tokens.ends[0] if tokens.ends else generator.eos
    generator.symbols_to_strip_from_output |= {generator.eos, *tokens.hidden}
    if tokens.tag is not None:
        generator.min_len, generator.max_len_b = generator.min_len + 1, generator.max_len_b + 1

    def generate(stock: Callable[..., Any], models: Any, sample: Any, **options: Any) -> Any:
        source, prefixes = with_tags(sample["net_input"], tokens), options.get("prefix_tokens")
        if force_bos or tokens.tag is not None:
            inputs = main_input(source)
            rows = [[]] * len(inputs) if prefixes is None else prefixes.tolist()
            forced = [torch.tensor(tokens.forced(row, force_bos)) for row in rows]
            options["prefix_tokens"] = collate_tokens(forced, PAD).to(inputs.device)
        if options.get("bos_token") is None:
            options["bos_token"] = tokens.start
        return stock(models, {**sample, "net_input": source}, **options)

    wrap(generator, "generate", generate)
