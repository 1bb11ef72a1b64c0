"""Text to text: sources, the loaded model, resuming, and the way through fairseq-generate."""
