"""The built-in jobs, one a file. They use only what a user's job can use."""
