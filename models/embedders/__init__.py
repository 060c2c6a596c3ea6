"""The models that turn a face into a vector."""
