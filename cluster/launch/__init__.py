"""Starting a job from a user's file, or on a cluster."""
