name: nanofin
description: >-
  A silicon fin on glass, the unit cell of the tandem-network metalens. The paper gives one index
  for silicon, which holds near 632 nm only, so Green's measured values are used.
unit: nm
parameters:
  length: {min: 40, max: 360, step: 10}    # along x
  width: {min: 40, max: 360, step: 10}
materials:
  si: {library: Si/Green-2008}
  glass: {n: 1.5}
cell:
  period: [400, 400]
  below: glass
  above: air
  layers:
    - thickness: 180
      shapes:
        - {type: rectangle, size: [length, width], material: si}
light:
  from: below
  wavelengths: [532, 582, 632, 682]
  polarizations: [x, y]
