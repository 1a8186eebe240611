# Three fine-tuned members at 384 pixels or more, and a head on a large frozen trunk. Sized for an hour on one H100.
image: {size: 448, hair: keep}
trunks:
  whole: {backbone: vit_base_patch14_dinov2.lvd142m, size: 336, blocks: [5, 7, 11]}
  gate: {backbone: vit_small_patch14_dinov2.lvd142m, size: 224, blocks: [5, 7, 11]}
gate: gate
segmenter:
  kind: trunk
  trunk: whole
  size: 224
  images: 5000
  altered: 0.5
  training: {epochs: 10, fewest_steps: 400, batch_size: 16, learning_rate: 0.01, weight_decay: 0.05, iou_weight: 4}
members:
  dino: &tuned
    kind: fusion
    backbone: vit_base_patch14_dinov2.lvd142m
    size: 392
    drop_path: 0.1
    dropout: 0.1
    side_width: 64
    side_dropout: 0.1
    hidden: 0
    test_views: 4
    training: &training
      epochs: 14
      fewest_steps: 500
      batch_size: 64
      learning_rate: 0.0001
      weight_decay: 0.05
      layer_decay: 0.8
      weight_averaging: 0.99
      balance: adjustment
      metadata_dropout: 0.3
      augmentation: {flip: both, rotation: 180, shift: 0.08, zoom: 0.25, colour: 0.25}
  eva:
    <<: *tuned
    backbone: eva02_base_patch14_448.mim_in22k_ft_in22k
    size: 448
    training: {<<: *training, epochs: 10, learning_rate: 0.0002}
  convnext:
    <<: *tuned
    backbone: convnext_base.fb_in22k_ft_in1k_384
    size: 384
    view: crop
    drop_path: 0.3
    training: {<<: *training, learning_rate: 0.0003, layer_decay: 0.97}
  frozen:
    kind: head
    trunks: [whole]
    steadiness: 40
    colour_steadiness: 25
    regression: true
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
      mixup: 1
      balance: adjustment
      metadata_dropout: 0.3
vote: {method: weighted, average_best: 0.1}
