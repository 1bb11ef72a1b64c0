"""The Python that only the shell scripts use. It is not installed."""
