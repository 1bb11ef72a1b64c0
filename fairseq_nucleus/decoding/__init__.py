"""The former name of `pipeline`, which keeps its released import path."""
