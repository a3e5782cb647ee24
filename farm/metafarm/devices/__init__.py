"""Arrays of many cells: what is wanted of them, their layout, and their check by simulation."""
