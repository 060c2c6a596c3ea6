"""What a user's own job on images builds on."""
