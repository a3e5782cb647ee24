name: pillar
description: >-
  Rectangular and elliptical silicon pillars on silica, from the paper on high-Q metasurfaces and
  transfer learning. The paper does not state the band; 1,100-1,600 nm is that of its double
  ellipse. Its 250 nm substrate is taken as a half-space.
unit: nm
parameters:
  kind: {values: [0, 1]}                   # 0 is a rectangle, 1 an ellipse
  length: {min: 100, max: 320, step: 10}   # full lengths
  width: {min: 100, max: 320, step: 10}
  angle: {min: 0, max: 90, step: 15}
constraints:
  - kind == 1 or max(length, width) <= 280
  - kind == 0 or min(length, width) >= 120
materials:
  si: {n: 3.48}
  silica: {n: 1.444}
cell:
  period: [400, 400]
  below: silica
  above: air
  layers:
    - thickness: 600
      shapes:
        - {type: rectangle, size: [length, width], angle: angle, material: si, when: kind == 0}
        - {type: ellipse, size: [length, width], angle: angle, material: si, when: kind == 1}
light:
  from: below
  wavelengths: {min: 1100, max: 1600, points: 101}
  polarizations: [x, y]
