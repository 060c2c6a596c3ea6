"""Lines, and tables that are saved as text."""
