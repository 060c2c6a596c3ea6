"""Errors, options and versions, which all the engine shares."""
