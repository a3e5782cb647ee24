# The dual-band paper's network, from the cross-polarised phase spectrum to the two angles.
damr: &damr
  inverse: {phases: [t_rl]}
  outputs: [t]
  symmetry: augment
  model: {architecture: sequence, mixer: true, residual: true}
  stages: [{epochs: 10000, batch: 300, learning_rate: 0.001, schedule: constant, stop_after: 10000}]

# Its ablations. It names the last two without describing them.
resnet: {<<: *damr, model: {architecture: sequence, mixer: false, residual: true}}
cnn: {<<: *damr, model: {architecture: sequence, mixer: false, residual: false}}
da-mixer-cnn: {<<: *damr, model: {architecture: sequence, mixer: true, residual: false}}
resnet50: {<<: *damr, model: {architecture: sequence, encoder: resnet50}}
multi-scale: {<<: *damr, model: {architecture: sequence, encoder: multi-scale}}

# Ours, for the same task, and from the two phases that a designer has.
search: {base: default, inverse: {phases: [t_rl]}}
two-phases: {base: default, inverse: {phases: [t_rl], at: [8.6, 13.6]}}
