# The macrocell paper's networks, for varied diameters (pnn-d) and positions (pnn-p). Their widths
# were in an appendix that is not available, so these are ours. A batch is four simulations, each of
# which gives 81 windows.

pnn-d: &pnn
  outputs: [field_xx]
  symmetry: none
  precision: mixed
  model: {architecture: windows, reach: 4, channels: [32, 32, 64, 64, 64], hidden: [256, 128, 64]}
  stages: [&stage {epochs: 30000, batch: 4, learning_rate: 0.001, loss: mae}]

pnn-p: {<<: *pnn, stages: [{<<: *stage, epochs: 60000}]}
