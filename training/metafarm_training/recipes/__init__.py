"""Recipes, which say what network to train and how. The built-in ones are the YAML files here."""
