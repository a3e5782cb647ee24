name: macrocell-diameter
description: >-
  9 x 9 silicon pillars on sapphire, each with its own diameter, from "Nonlocal Interactions in
  Metasurfaces Harnessed by Neural Networks". The paper does not state where a pillar's field is
  read; 300 nm above the pillars, little is left that will not reach the far field.
unit: nm
parameters:
  diameter: {min: 100, max: 240, shape: [9, 9]}
materials:
  si: {library: Si/Green-2008}
  sapphire: {n: 1.76}
cell:
  period: [350, 350]
  below: sapphire
  above: air
  array: {shape: [9, 9], readout: 300}
  layers:
    - thickness: 500
      shapes:
        - {type: circle, diameter: diameter, material: si}
light:
  from: below
  wavelengths: [800]
  polarizations: [x]     # y is the same light on the transposed array
solver:
  tolerance: 0.02        # of the worst site; the mean one is four times closer
