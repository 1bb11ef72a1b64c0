"""Times our searches and their peers in turn, on the same threads and input."""
