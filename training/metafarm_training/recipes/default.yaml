# `--recipe default` takes the one of these that suits the study. choice.py has the rules.

# For studies with a lossy metal. Their spectra are smooth, so a few principal components hold them.
broadband:
  members: 4
  model: {architecture: mlp, width: 64, depth: 3, components: 48}
  stages:
    - &stage
      optimizer: soap
      steps: 2000
      steps_per_row: 30     # on a few dozen rows, more steps gave no lower error on fresh points
      epochs: 100
      max_steps: 20000
      batch: 128
      learning_rate: 0.01
      weight_decay: 0.2

# For dielectric structures, whose spectra can have sharp lines.
resonant:
  members: 3
  model: {architecture: rational, width: 64, depth: 4, terms: 12}
  stages:
    - {<<: *stage, batch: 64, epochs: 50, weight_decay: 0, loss: huber, delta: 0.003}

# For dielectric structures at a few wavelengths. The data does not show the lines' shapes, so the
# network must learn sharp features in the parameters directly. It is wider, and is trained longer.
narrowband:
  members: 3
  model: {architecture: rational, width: 96, depth: 4, sharpness: 3}
  stages:
    - {<<: *stage, steps_per_row: null, batch: 256, epochs: 500, learning_rate: 0.007, weight_decay: 0, loss: huber, delta: 0.003}

# For arrays of coupled sites with one parameter, such as a diameter.
macrocell: &macrocell
  members: 2
  outputs: [field]
  model: {architecture: scattering}
  stages:
    - {optimizer: soap, steps: 3000, epochs: 40, max_steps: 30000, batch: 4, learning_rate: 0.01, loss: huber, delta: 0.3, clip: 1}

# For sites with more parameters. A shifted or asymmetric pillar needs more scattering channels.
rich-macrocell: {<<: *macrocell, model: {architecture: scattering, dipoles: 8, others: 2}}
