"""Photos, from whatever holds them."""
