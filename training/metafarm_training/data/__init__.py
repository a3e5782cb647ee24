"""The rows that a network learns from."""
