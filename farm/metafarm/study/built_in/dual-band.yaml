name: dual-band
description: >-
  Slots in a copper sheet on F4B, from the paper on dual-band holograms with a dynamic attention
  mixer. The outer pair of C-shaped slots, inside a closed ring, sets the phase of cross-polarised
  circular light at 8.6 GHz, and the inner pair at 13.6 GHz. The paper's drawing is not available,
  so the cell is rebuilt from its list of sizes, with the inner pair's radius tuned from 3 mm.
unit: mm
parameters:
  theta1: {min: 0, max: 180, step: 5}
  theta2: {min: 0, max: 180, step: 5}
materials:
  f4b: {permittivity: 2.2, loss_tangent: 0.001}
cell:
  period: [12, 12]
  layers:
    - {thickness: 2, material: f4b}
    - thickness: 0.035
      material: pec
      shapes:
        - {type: ring, inner_radius: 5.2, outer_radius: 5.7, material: air}
        - type: ring
          inner_radius: 4.0
          outer_radius: 4.8
          angle: theta1
          gaps: [{width: 0.9, angle: 0}, {width: 0.9, angle: 180}]
          material: air
        - type: ring
          inner_radius: 2.78
          outer_radius: 3.18
          angle: theta2
          gaps: [{width: 0.4, angle: 0}, {width: 0.4, angle: 180}]
          material: air
light:
  from: above
  frequencies_ghz: {min: 6, max: 16, points: 101}
  polarizations: [x, y]
