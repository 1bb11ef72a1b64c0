"""The largest sizes that a user may ask for. Each is far above real use, and is refused before any work."""

MAX_BEAM = 1_000_000
MAX_SAMPLES = 4096  # each is compared with every other
MAX_CELLS = 10_000
MAX_JOBS = 1000
MAX_HELD_LINES = 10_000_000  # of a file that is read whole
MAX_COUNT = 10**18  # any other whole number only bounds something, and must fit 64 bits
