"""Which words of an output translate which words of its source, as a few of the model's attention heads tell it."""
