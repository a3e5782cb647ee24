# `--recipe default` takes the one that suits the study.

# Lossy metals give broad, smooth spectra.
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

resonant:
  members: 3
  model: {architecture: rational, width: 64, depth: 4, terms: 12}
  stages:
    - {<<: *stage, batch: 64, epochs: 50, weight_decay: 0, loss: huber, delta: 0.003}

# A few wavelengths say little of each other, so the network must find the resonances by itself.
narrowband:
  members: 3
  model: {architecture: rational, width: 96, depth: 4, sharpness: 3}
  stages:
    - {<<: *stage, steps_per_row: null, batch: 256, epochs: 500, learning_rate: 0.007, weight_decay: 0, loss: huber, delta: 0.003}

macrocell: &macrocell
  members: 2
  outputs: [field]
  model: {architecture: scattering}
  stages:
    - {optimizer: soap, steps: 3000, epochs: 40, max_steps: 30000, batch: 4, learning_rate: 0.01, loss: huber, delta: 0.3, clip: 1}

# A shifted or lopsided pillar answers its neighbours in more ways than a centred one.
rich-macrocell: {<<: *macrocell, model: {architecture: scattering, dipoles: 8, others: 2}}
