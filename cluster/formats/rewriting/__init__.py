"""Writing a container again in its own format, as a stream, with some records left out or replaced."""
