"""The output folder: its layout, its lock, and the record of what is done and by which job."""
