# The pillar paper's network, applied to a picture of the left ellipse of the pair. `transfer` keeps
# the convolutions of a trained model and trains only the dense layers. `scratch` trains them all.

transfer: &transfer         # needs --start, with a model of the recipe pillar/cnn
  outputs: [transmittance]
  validation: 0.176
  symmetry: none
  precision: mixed
  model: {architecture: image-cnn, view: left}
  stages:
    - &stage
      {trains: dense, epochs: 500, batch: 64, learning_rate: 0.001, schedule: constant, halve_after: 10, stop_after: 20}

scratch: {<<: *transfer, stages: [{<<: *stage, trains: null}]}
