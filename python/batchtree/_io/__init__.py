"""Files, sharded datasets and tables."""
