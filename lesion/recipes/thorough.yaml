# `laptop`, and two trunks of four times the size on the lesion's crop.
extends: laptop
trunks:
  dino: {backbone: vit_base_patch14_dinov2.lvd142m, size: 196, blocks: [5, 8, 11], view: crop}
  vit: {backbone: vit_base_patch16_224.augreg_in21k, size: 192, blocks: [5, 8, 11], view: crop}
members:
  dino: &head
    kind: head
    trunks: [dino]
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
  large: {<<: *head, trunks: [dino, vit], colour_steadiness: 25, regression: true}
