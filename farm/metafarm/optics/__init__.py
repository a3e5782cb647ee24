"""Light beyond a metasurface: propagation, far fields and target pictures."""
