# `--recipe inverse` trains the default surrogate. `invert` then searches it for the structure that
# best matches a wanted response, which is every output at every wavelength.
broadband: {base: default/broadband, inverse: {}}
resonant: {base: default/resonant, inverse: {}}
narrowband: {base: default/narrowband, inverse: {}}
macrocell: {base: default/macrocell, inverse: {}}
rich-macrocell: {base: default/rich-macrocell, inverse: {}}
