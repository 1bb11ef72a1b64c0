"""What the files of a model folder are called."""

CHECKPOINT_FILES = ("model.pt", "checkpoint_best.pt")
SENTENCEPIECE_FILE = "sentencepiece.bpe.model"
GPT2_BPE_FILES = {"gpt2_encoder_json": "encoder.json", "gpt2_vocab_bpe": "vocab.bpe"}  # by the flags that name them
HUGGING_FACE_BPE_FILES = ("vocab.json", "merges.txt")
