# `texture-fusion` with B4 alone, cut down so that two runs on all of HAM10000 fit on two cores.
extends: texture-fusion
folds: 2
gate: null
trunks: {gate: null}
segmenter: {size: 128, images: 1500, training: {epochs: 3}}
members:
  # So few epochs reach no plateau, so the rate falls by a cosine.
  b4: {backbone: efficientnet_b4.ra2_in1k, size: 128, training: {frozen_epochs: 0, epochs: 5, schedule: cosine}}
  b5: null
  b6: null
  b7: null
