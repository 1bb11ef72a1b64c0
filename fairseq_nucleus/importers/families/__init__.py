"""One file for each `model_type` of Hugging Face's, with a function `convert` that says how the family differs."""
