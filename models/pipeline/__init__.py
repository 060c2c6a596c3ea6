"""From encoded photos to faces, with any detector and embedder."""
