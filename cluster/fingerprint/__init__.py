"""What decides whether earlier results may be kept."""
