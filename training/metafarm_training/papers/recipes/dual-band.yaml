# The dual-band paper's network, which predicts the two angles from the cross-polarised phase spectrum.
damr: &damr
  inverse: {phases: [t_rl]}
  outputs: [t]
  symmetry: augment
  model: {architecture: sequence, mixer: true, residual: true}
  stages: [{epochs: 10000, batch: 300, learning_rate: 0.001, schedule: constant, stop_after: 10000}]

# The paper's ablations. It names the last two without describing them, so their details are ours.
resnet: {<<: *damr, model: {architecture: sequence, mixer: false, residual: true}}
cnn: {<<: *damr, model: {architecture: sequence, mixer: false, residual: false}}
da-mixer-cnn: {<<: *damr, model: {architecture: sequence, mixer: true, residual: false}}
resnet50: {<<: *damr, model: {architecture: sequence, encoder: resnet50}}
multi-scale: {<<: *damr, model: {architecture: sequence, encoder: multi-scale}}

# metafarm's searched surrogate for the same task. `two-phases` is given only the phases at the two
# design frequencies, in GHz, which is all that a designer specifies.
search: {base: default, inverse: {phases: [t_rl]}}
two-phases: {base: default, inverse: {phases: [t_rl], at: [8.6, 13.6]}}
