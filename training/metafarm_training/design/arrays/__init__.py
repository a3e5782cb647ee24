"""Arrays of many cells: lenses and holograms."""
