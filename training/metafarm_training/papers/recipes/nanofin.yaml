# The metalens paper's tandem network, at each of its wavelengths. The first stage trains the forward
# network, and the second trains the inverse network through it.
tandem-632: &tandem
  inverse: &phases {phases: [t_xx, t_yy], at: [632], huber_delta: 0.1}    # the paper's error measure
  outputs: [t_xx, t_yy]
  validation: 0.158         # with 5% held out for testing, this gives the paper's 80 / 15 / 5 split
  symmetry: none
  model: {architecture: tandem, hidden: [100, 250, 300, 250, 100]}
  stages:
    - &forward
      {trains: forward_net, epochs: 500, batch: 20, learning_rate: 0.001, schedule: constant, stop_after: 20, loss: huber, delta: 0.1}
    - {<<: *forward, trains: inverse_net}
tandem-532: {<<: *tandem, inverse: {<<: *phases, at: [532]}}
tandem-582: {<<: *tandem, inverse: {<<: *phases, at: [582]}}
tandem-682: {<<: *tandem, inverse: {<<: *phases, at: [682]}}

# metafarm's searched surrogate for the same task.
search-632: {base: default, inverse: *phases}
