name: absorber
description: >-
  A metal-insulator-metal absorber with two circular and two square rings of chromium, from "Rapid
  Design of MIM Metasurface Absorbers Based on a Two-Stage Spectral Shape Constraint". The paper
  takes Cr and alumina from Palik's handbook, which is not open; Rakic's Cr and a constant index
  stand in for them.
unit: nm
parameters:
  r1: {min: 30, max: 130, step: 20}    # radial widths of the circular rings
  r2: {min: 30, max: 130, step: 20}
  s1: {min: 30, max: 130, step: 20}    # widths of the square rings
  s2: {min: 30, max: 130, step: 20}
  h: {min: 125, max: 225, step: 25}
materials:
  cr: {library: Cr/Rakic-BB}
  alumina: {n: 1.746}
cell:
  period: [1200, 1200]
  below: air
  above: air
  layers:
    - {thickness: 150, material: cr}
    - {thickness: 70, material: alumina}
    - thickness: h
      shapes:
        - {type: ring, center: [300, 300], inner_radius: 80, outer_radius: 80 + r1, material: cr}
        - {type: ring, center: [-300, -300], inner_radius: 80, outer_radius: 80 + r2, material: cr}
        - {type: frame, center: [-300, 300], inner_size: 160, outer_size: 160 + 2 * s1, material: cr}
        - {type: frame, center: [300, -300], inner_size: 160, outer_size: 160 + 2 * s2, material: cr}
light:
  from: above
  wavelengths: {min: 800, max: 2200, points: 400}
  polarizations: [x]
