"""Decoding, comparing and blurring pictures."""
