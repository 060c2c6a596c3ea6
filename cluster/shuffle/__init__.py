"""How rows get from maps to reducers, grouped and sorted by key."""
