"""A model's forward pass: on the fast path for a Transformer with a known layout, else on the general path."""
