"""The loader: its arguments, its state, and the passes that it makes."""
