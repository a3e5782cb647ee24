name: double-ellipse
description: >-
  Two silicon ellipses that are turned against each other, which opens a bound state into a sharp
  resonance. The paper states neither the major axis nor the ranges. These keep the resonance in
  the band and give its 21 x 51 grid.
unit: nm
parameters:
  minor: {min: 130, max: 230, step: 2}     # the full minor axis
  angle: {min: 5, max: 20, step: 0.75}
materials:
  si: {n: 3.48}
  silica: {n: 1.444}
cell:
  period: [800, 400]
  below: silica
  above: air
  layers:
    - thickness: 600
      shapes:
        - {type: ellipse, center: [-200, 0], size: [minor, 320], angle: angle, material: si}
        - {type: ellipse, center: [200, 0], size: [minor, 320], angle: -angle, material: si}
light:
  from: below
  wavelengths: {min: 1100, max: 1600, points: 501}
  polarizations: [x]
