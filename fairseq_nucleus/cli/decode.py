"""Decode text to text: one output line for each input line, or a document into the same kind of file."""

from __future__ import annotations

import argparse
import logging
from dataclasses import replace

from ..documents.kinds import asks_for_lines, kind_of
from ..files.input_file import InputFile
from ..files.text import STANDARD_STREAM, TextFile
from ..settings.decode import DecodeSettings
from ..settings.flags import add_flags, add_model_argument, parsed
from ..settings.jobs import CorpusSettings
from ..settings.text import DocumentSettings, ReadingSettings

_EXAMPLES = """examples:
  # Translate lines, or a document such as film.srt. If the run is stopped, the same command resumes it.
  fairseq-nucleus decode facebook/m2m100_418M -s en -t fr -i test.en -o test.fr --search dynamic-beam

  # Decode with a checkpoint of your own, and keep the five best outputs with their scores.
  fairseq-nucleus decode checkpoints/checkpoint_best.pt -i test.de -o nbest.jsonl --beam 5 --nbest 5

  # Tell T5 its task, and hold it to your terms.
  fairseq-nucleus decode google-t5/t5-small -i in.txt --source-prefix "translate English to French: " \\
      --glossary terms.csv

  # Continue prompts with a language model.
  fairseq-nucleus decode openai-community/gpt2 -i prompts.txt --search penalty --max-new-tokens 100"""
# The first sections of --help. Any other flag follows, under the title of its group of settings.
_SECTIONS = {
    "the flags that most runs need": "source_lang target_lang source_prefix search search_p beam nbest "
    "max_new_tokens glossary fp16 jobs quiet",
    "length": "max_len_a max_len_b min_len max_total_len min_total_len match_source_len lenpen unnormalized",
    "sampling": "sampling seed temperature sampling_topk sampling_topp sampling_epsilon sampling_eta "
    "sampling_typical sampling_mirostat",
    "repetition": "repetition_penalty penalty_window penalty_target_len penalty_space penalty_skips_prompt "
    "no_repeat_ngram_size retry_loops",
    "diverse beams": "diverse_beam_groups diverse_beam_strength diversity_rate",
    "prompts and chat": "chat system template_arg prompt_template special_tokens",
    "output": "output_format keep_fields output_field print_alignment search_trace restart resume_from "
    "resume_with_new_code",
    "speed and memory": "cpu bf16 int8 batch_size max_tokens buffer_size search_max_rows no_cuda_graphs",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [-i FILE] [-o FILE] [--search SEARCH] [other flags]"
    parser.description, parser.formatter_class = f"{__doc__}\n\n{_EXAMPLES}", argparse.RawDescriptionHelpFormatter
    parser.add_argument(
        "-i",
        "--input",
        default=STANDARD_STREAM,
        metavar="FILE",
        help="or a folder of documents; default: standard input",
    )
    parser.add_argument(
        "-o", "--output", default=STANDARD_STREAM, metavar="FILE", help="default: standard output, which cannot resume"
    )
    add_model_argument(parser)
    groups = DocumentSettings, DecodeSettings, CorpusSettings
    rest = {section[1].name: section for group in groups for section in group.sections()}
    title, column = rest["column"]
    repeated = replace(column.option, repeats=True, help=f"{column.option.help}. Repeat it for several columns")
    rest["column"] = title, replace(column, option=repeated)
    first = [(title, rest.pop(name)[1]) for title, names in _SECTIONS.items() for name in names.split()]
    add_flags(parser, [*first, *rest.values()])


def run(args: argparse.Namespace) -> None:
    from tqdm.contrib.logging import logging_redirect_tqdm

    from ..api.text_decoder import decode

    logging.getLogger("fairseq_nucleus").setLevel(logging.WARNING if args.quiet else logging.INFO)
    asked = parsed(args, [*DecodeSettings.declared(), *DocumentSettings.declared()])
    documents, others = DocumentSettings.split_off(asked)
    InputFile(args.input)  # A file that is missing, or of the wrong kind, shows before the model loads.
    if kind_of(args.input, args.output, documents, asks_for_lines(others)) == "lines":
        TextFile.of_sources(args.input, ReadingSettings.pick(others))
    with logging_redirect_tqdm():
        decode(args.model, args.input, args.output, **asked, **CorpusSettings.pick(vars(args)).explicit())
