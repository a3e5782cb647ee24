"""The light beyond a metasurface: its propagation, its focus, its far field and its images."""
