name: macrocell-position
description: >-
  As macrocell-diameter, with eight diameters and each pillar shifted within its site. The paper
  gives the thinnest and the thickest; the others are 45° apart in phase in a uniform array. Gaps
  are never below 350 - 224 - 2 x 36 = 54 nm.
unit: nm
parameters:
  diameter: {values: [126, 147, 158, 166, 174, 183, 200, 224], shape: [9, 9]}
  dx: {min: -36, max: 36, step: 9, shape: [9, 9]}
  dy: {min: -36, max: 36, step: 9, shape: [9, 9]}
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
        - {type: circle, center: [dx, dy], diameter: diameter, material: si}
light:
  from: below
  wavelengths: [800]
  polarizations: [x]     # y is the same light on the transposed array
solver:
  tolerance: 0.02        # of the worst site; the mean one is four times closer
