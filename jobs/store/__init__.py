"""A library's two databases: what people have decided, and the catalogue that follows from that and the photos."""
