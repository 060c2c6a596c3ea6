"""A library: one folder that keeps an archive named. It calls the other jobs, and never changes a photo."""
