"""Single arrays and values, of any framework."""
