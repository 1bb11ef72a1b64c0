"""The largest sizes that a user may ask for. Each is far above real use, and is refused before any work."""

MAX_BEAM = 100_000
MAX_SAMPLES = 4096  # each is compared with every other
MAX_TOKENS = 1_000_000  # of one text
MAX_COUNT = 1_000_000_000  # of lines, rows or a batch's tokens, and any whole number with no limit of its own
MAX_SEED = 2**32 - 1  # numpy's
MAX_CELLS = 10_000
MAX_JOBS = 1000
