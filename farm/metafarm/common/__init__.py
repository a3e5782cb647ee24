"""Helpers that know nothing of optics: errors, storage, locks, units and the reading of tables."""
