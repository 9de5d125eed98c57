"""Datasets of arrays, and views of them."""
