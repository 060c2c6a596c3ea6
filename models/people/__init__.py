"""From vectors to names and groups."""
