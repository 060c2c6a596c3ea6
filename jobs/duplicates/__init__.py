"""The steps of `dedup-images`: sign each photo, link look-alikes, confirm the links, and pick from each group."""
