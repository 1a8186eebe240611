# Two frozen trunks, each run once an image, feed the mask and three small heads.
image: {size: 224, hair: keep}
trunks:
  whole: {backbone: vit_small_patch14_dinov2.lvd142m, size: 224, blocks: [5, 7, 11]}
  close: {backbone: vit_small_patch16_224.augreg_in21k, size: 176, blocks: [5, 7, 11], view: crop}
gate: whole
segmenter:
  kind: trunk
  trunk: whole
  images: 3000
  altered: 0.5
  training: {epochs: 7, fewest_steps: 240, batch_size: 16, learning_rate: 0.01, weight_decay: 0.05, iou_weight: 4}
members:
  whole: &head
    kind: head
    trunks: [whole]
    steadiness: 40
    dropout: 0.6
    side_width: 64
    side_dropout: 0
    hidden: 256
    hidden_dropout: 0.3
    training:
      epochs: 26
      fewest_steps: 250
      batch_size: 256
      learning_rate: 0.002
      weight_decay: 0.3
      balance: adjustment
      metadata_dropout: 0.3
      mixup: 1
  close: {<<: *head, trunks: [close]}
  both: {<<: *head, trunks: [whole, close], colour_steadiness: 25, regression: true}
vote:
  method: weighted
  average_best: 0.25
  stacker: {size: 32, training: {epochs: 3, batch_size: 64, learning_rate: 0.003, balance: adjustment}}
