# `texture-fusion` with B4 alone, frozen, so that its ablation on all of HAM10000 fits on two cores.
extends: texture-fusion
gate: null
trunks: {gate: null, b4: {backbone: efficientnet_b4.ra2_in1k, size: 224, blocks: [-2, -1]}}
segmenter: {size: 128, images: 1500, training: {epochs: 3}}
members:
  b4: {kind: head, trunks: [b4], training: {epochs: 20, batch_size: 128, balance: weights}}
  b5: null
  b6: null
  b7: null
