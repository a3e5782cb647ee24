"""Trained surrogates and inverse models, and the functions that use them."""
