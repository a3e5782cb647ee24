"""Active learning: which points to simulate next, and the rounds that do so."""
