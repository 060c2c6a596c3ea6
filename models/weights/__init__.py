"""Finding, fetching and opening model files."""
