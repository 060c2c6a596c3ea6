"""Where and when attempts run: scheduling, retries and Ray."""
