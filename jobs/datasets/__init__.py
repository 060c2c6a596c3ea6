"""`filter` and `blur --same-format`: one job decides about each photo, and the next writes each file again."""
