"""Small things that every other room needs."""
