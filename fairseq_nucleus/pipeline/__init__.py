"""Text to text: reading files, model folders, tokenizing and binarizing."""
