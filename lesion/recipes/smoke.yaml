# Every step in about a minute, on a sample. Its scores mean little.
sample: 280
folds: 2
test_fraction: 0.2
image: {size: 128}
trunks:
  mobile: {backbone: mobilenetv3_large_100.ra_in1k, size: 128, blocks: [2, 3]}
gate: mobile
segmenter:
  kind: trunk
  trunk: mobile
  size: 64
  training: {epochs: 6, batch_size: 16, learning_rate: 0.01}
members:
  head:
    kind: head
    trunks: [mobile]
    side_width: 32
    hidden: 0
    training: {epochs: 25, batch_size: 32, learning_rate: 0.003, metadata_dropout: 0.3}
  cnn:
    kind: fusion
    backbone: mobilenetv3_large_100.ra_in1k
    size: 64
    side_width: 32
    hidden: 0
    training: {frozen_epochs: 3, epochs: 1, batch_size: 16, metadata_dropout: 0.3}
