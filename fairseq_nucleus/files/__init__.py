"""Reading text, writing whole or not at all, and digests. Nothing here knows of models."""
