# The pillar paper's network. The paper does not give the dense layers' widths, so those are ours.
cnn:
  outputs: [transmittance]
  validation: 0.176         # with 15% held out for testing, this gives the paper's 70 / 15 / 15 split
  symmetry: augment         # a quarter turn exchanges Tx and Ty
  precision: mixed
  model: {architecture: image-cnn, pixels: 64, channels: [32, 64, 128, 256], hidden: [512, 256]}
  stages:
    - {epochs: 300, batch: 64, learning_rate: 0.001, schedule: constant, halve_after: 10, stop_after: 20}
