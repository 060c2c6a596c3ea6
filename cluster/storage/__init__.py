"""Files on a disk or on a store."""
