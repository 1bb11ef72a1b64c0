"""fairseq's base Transformer with random weights, to time the native architecture without a trained one."""

from __future__ import annotations

import shutil
from argparse import Namespace
from pathlib import Path

import torch
from fairseq.models.transformer import TransformerModel, base_architecture
from fairseq.tasks.translation import TranslationTask

from ...importers.convert import save_checkpoint
from ...pipeline.model_folder import CHECKPOINT_FILES, ModelFolder
from ...pipeline.output_folder import MANIFEST, output_folder


def write_random_transformer(vocabulary: ModelFolder, length: int, destination: Path) -> None:
    """It takes its dictionaries and tokenizer from `vocabulary`, and every output has `length` tokens."""
    manifest = {"kind": "model", "decoding": {"min_len": length, "max_len_b": length}}
    with output_folder(destination, manifest) as folder:
        for path in vocabulary.path.iterdir():
            if path.is_file() and path.suffix != ".pt" and path.name != MANIFEST:
                shutil.copyfile(path, folder / path.name)
        settings = {"arch": "transformer", "share_decoder_input_output_embed": True}
        args = Namespace(**settings)
        base_architecture(args)
        torch.manual_seed(0)
        model = TransformerModel.build_model(args, TranslationTask(None, *vocabulary.dictionaries))
        save_checkpoint(folder / CHECKPOINT_FILES[0], settings, vocabulary.languages, model.state_dict())
