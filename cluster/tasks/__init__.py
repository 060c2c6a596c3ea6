"""The units of work: how the input is split, and what one attempt at a map, reduce or merge does."""
