# `--recipe quick`: smaller versions of the default recipes, for a first look. They take a fifth of
# the work, or less.

broadband:
  members: 3
  model: {architecture: mlp, width: 32, depth: 2, components: 24}
  stages: [&stage {optimizer: soap, steps: 500, batch: 64, learning_rate: 0.02}]

resonant: &resonant
  members: 3
  model: {architecture: rational, width: 32, depth: 3, terms: 8}
  stages: [{<<: *stage, batch: 32, loss: huber, delta: 0.003}]

narrowband: *resonant

macrocell: &macrocell
  members: 2
  outputs: [field]
  model: {architecture: scattering, dipoles: 3, rounds: 4}
  stages: [{<<: *stage, batch: 4, learning_rate: 0.01, loss: huber, delta: 0.3, clip: 1}]

rich-macrocell: *macrocell
