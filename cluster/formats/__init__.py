"""Files to Arrow tables and back."""
