"""The commands that design lenses and holograms, and those of their steps that need torch."""
