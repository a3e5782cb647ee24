# The absorber paper's networks. When `compare` holds out 30% of the grid for testing, the rows are
# split as in the paper: 59.5% for training, 10.5% for validation and 30% for testing.

two-stage: &two-stage     # the paper's final method, T-Spssc: the shape loss is added in a second stage
  outputs: [reflectance]
  validation: 0.15
  symmetry: none
  model: &mlp {architecture: dense, hidden: [400, 400, 400], activation: relu}
  stages:
    - &first
      {epochs: 3000, batch: 64, learning_rate: 0.001, schedule: constant, halve_after: 40, stop_after: 150}
    - &second
      <<: *first
      epochs: 500
      learning_rate: 0.0001
      stop_after: 100
      shape: &ramp {weight: 1.8, warmup: 20, ramp: 100, curve: linear}

# The paper's other training strategies: no shape loss, a fixed weight, and a ramp in one stage.
baseline: {<<: *two-stage, stages: [*first]}
fixed-weight: {<<: *two-stage, stages: [{<<: *first, shape: {weight: 1.8}}]}
one-stage: {<<: *two-stage, stages: [{<<: *first, shape: *ramp}]}

# Other lengths and curves for the ramp of the shape loss's weight.
ramp-50: {<<: *two-stage, stages: [*first, {<<: *second, shape: {<<: *ramp, ramp: 50}}]}
ramp-200: {<<: *two-stage, stages: [*first, {<<: *second, shape: {<<: *ramp, ramp: 200}}]}
ramp-cosine: {<<: *two-stage, stages: [*first, {<<: *second, shape: {<<: *ramp, curve: cosine}}]}
ramp-quadratic: {<<: *two-stage, stages: [*first, {<<: *second, shape: {<<: *ramp, curve: quadratic}}]}

# Other activations, optimisers and networks. The paper gives neither Adadelta's rate nor the CNN.
silu: {<<: *two-stage, model: &silu {<<: *mlp, activation: silu}, stages: [*first]}
silu-adadelta:
  <<: *two-stage
  model: *silu
  stages: [&adadelta {<<: *first, optimizer: adadelta, learning_rate: 1.0}]
cnn:
  <<: *two-stage
  model: {architecture: conv1d, channels: [32, 64], hidden: [400], activation: silu}
  stages: [*adadelta]
