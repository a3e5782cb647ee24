# `--recipe inverse`: the default surrogate, searched for the structure with all the wanted spectra.
broadband: {base: default/broadband, inverse: {}}
resonant: {base: default/resonant, inverse: {}}
narrowband: {base: default/narrowband, inverse: {}}
macrocell: {base: default/macrocell, inverse: {}}
rich-macrocell: {base: default/rich-macrocell, inverse: {}}
