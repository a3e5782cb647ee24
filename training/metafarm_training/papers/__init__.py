"""The presets and the baseline networks of the papers that metafarm reproduces."""
