"""Compiled inference for the CPU."""
