"""Bytes in, faces out: decoding, detection, embedding and naming. Nothing here imports Ray."""
