# Random weights and a few steps: quick, and still able to tell drawn lesions apart.
folds: 2
test_fraction: 0.2
reencoded_images: 24
image: {size: 96}
trunks:
  tiny: {backbone: test_resnet, pretrained: false, size: 64, blocks: [1, 2]}
gate: tiny
segmenter:
  kind: trunk
  trunk: tiny
  size: 48
  training: {epochs: 5, batch_size: 8, learning_rate: 0.01}
members:
  head:
    kind: head
    trunks: [tiny]
    steadiness: 10
    side_width: 16
    hidden: 0
    training: {epochs: 15, batch_size: 16, learning_rate: 0.01, metadata_dropout: 0.3, balance: adjustment}
  cnn:
    kind: fusion
    backbone: test_resnet
    pretrained: false
    size: 32
    view: crop
    side_width: 16
    hidden: 0
    training: {epochs: 5, batch_size: 16, learning_rate: 0.01}
