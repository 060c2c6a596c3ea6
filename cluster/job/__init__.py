"""The classes that jobs derive from."""
