"""fairseq's base Transformer with random weights, to time the native architecture without a trained one."""

from __future__ import annotations

import shutil
from argparse import Namespace
from pathlib import Path

import torch
from fairseq.models.transformer import TransformerModel, base_architecture
from fairseq.tasks.translation import TranslationTask

from fairseq_nucleus.checkpoints.file_names import CHECKPOINT_FILES
from fairseq_nucleus.checkpoints.model_folder import ModelFolder
from fairseq_nucleus.checkpoints.stored import save_checkpoint
from fairseq_nucleus.files.output_folder import MANIFEST, output_folder, read_manifest


def write_random_transformer(vocabulary: ModelFolder, length: int, destination: Path) -> None:
    """It takes its dictionaries and tokenizer from `vocabulary`, and every output has `length` tokens."""
    own = {name: value for name, value in read_manifest(vocabulary.path).items() if name == "tokenizers"}
    manifest = {"kind": "model", "decoding": {"min_len": length, "max_len_b": length}, **own}
    with output_folder(destination, manifest) as folder:
        for path in vocabulary.path.iterdir():
            if path.is_file() and path.suffix != ".pt" and path.name != MANIFEST:
                shutil.copyfile(path, folder / path.name)
        settings = {"arch": "transformer", "share_decoder_input_output_embed": True}
        args = Namespace(**settings)
        base_architecture(args)
        torch.manual_seed(0)
        source, target = vocabulary.conventions.source, vocabulary.conventions.target
        model = TransformerModel.build_model(args, TranslationTask(None, source.dictionary, target.dictionary))
        languages = {"source_lang": source.language, "target_lang": target.language}
        save_checkpoint(folder / CHECKPOINT_FILES[0], settings | languages, model.state_dict())
