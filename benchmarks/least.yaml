# The default recipe's steps, with next to no arithmetic.
image: {size: 48, hair: keep}
trunks:
  tiny: {backbone: test_resnet, pretrained: false, size: 32, blocks: [1, 2]}
gate: tiny
segmenter:
  kind: trunk
  trunk: tiny
  size: 32
  images: 300
  training: {epochs: 4, batch_size: 16, learning_rate: 0.01}
members:
  linear: &head
    kind: head
    trunks: [tiny]
    steadiness: 10
    side_width: 16
    hidden: 0
    training: {epochs: 4, batch_size: 256, learning_rate: 0.01, metadata_dropout: 0.3, balance: adjustment}
  hidden: {<<: *head, hidden: 32}
