"""Measures a model's errors on rows that it has not seen, and draws them."""
