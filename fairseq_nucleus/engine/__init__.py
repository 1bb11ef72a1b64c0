"""The engine takes requests, and advances all of them by one token in each step."""
