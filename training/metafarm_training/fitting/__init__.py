"""Fits networks: the training loop, its optimisers, and running it on Ray Train and Ray Tune."""
