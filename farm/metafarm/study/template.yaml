name: cylinders
description: A TiO2 cylinder on glass, as the cell of a lens for green light.
unit: nm                      # nm, um or mm: every length and wavelength in this file

# What varies. `step` is needed only for --grid. `values: [...]` lists choices instead.
parameters:
  diameter: {min: 80, max: 280, step: 5}

# `air` and `pec` are predefined. `metafarm materials TiO2` searches the library.
materials:
  titania: {library: TiO2/Siefke}
  glass: {n: 1.46}            # or {n: 2.0, k: 0.1}, {file: my_film.csv}, or {n: [1.7, 1.5, 1.5]}

cell:
  period: [330, 330]          # the cell is centred on (0, 0)
  # lattice: hexagonal        # `period` is then the pitch
  # substrate: {thickness: 500000}    # adds the back face of `below`; only powers are then stored
  below: glass
  above: air
  layers:                     # bottom to top. `material` would fill a layer
    - thickness: 600          # any number may be arithmetic, such as 2 * diameter
      # sidewall: 88          # degrees from the substrate's plane; sizes are those at the foot
      shapes:
        # Also rectangle and ellipse (size, angle), ring, frame, polygon, and mask (file).
        - {type: circle, diameter: diameter, material: titania}

light:
  from: below
  wavelengths: {min: 500, max: 560, points: 13}    # or a list, or frequencies_ghz
  polarizations: [x]          # x, y or both
  # angle: 20                 # degrees from the normal; it may be a parameter
  # azimuth: 30               # degrees from x to the plane of incidence
  # orders: [[1, 0]]          # diffraction orders to store

# constraints: [diameter <= 300]
# outputs: [transmittance, t]
