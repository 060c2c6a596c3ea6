"""The jobs on lines and tables."""
