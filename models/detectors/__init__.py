"""The models that find faces."""
