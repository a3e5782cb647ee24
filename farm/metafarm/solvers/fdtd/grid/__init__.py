"""What the time-domain solvers share: the mesh, averaged materials, the source and the monitors."""
