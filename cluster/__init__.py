"""The MapReduce engine. Nothing here imports torch, `jobs` or `models`."""
