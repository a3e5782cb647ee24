"""Recipes say which network to train, and how. The general built-in ones are the YAML files."""
