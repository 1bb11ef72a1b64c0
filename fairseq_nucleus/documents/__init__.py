"""A file in, the same file out. Each kind has a module whose `rewrite` hands its text to a `Document`."""
