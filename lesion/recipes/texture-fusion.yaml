# EfficientNet B4 to B7, each fused with texture and metadata, in a weighted vote (doi:10.1007/s10278-023-00837-6).
data: {borderline: benign}
image: {size: 224, hair: dullrazor, hair_threshold: 10}
metadata: {sex: false, missing: impute}
trunks:
  gate: {backbone: vit_small_patch14_dinov2.lvd142m, size: 112}
gate: gate
segmenter:
  kind: unet
  backbone: resnet18.a1_in1k
  holdout: 0.2
  training:
    epochs: 20
    optimiser: adam
    learning_rate: 0.001
    schedule: constant
    augmentation: &moves {flip: horizontal, rotation: 36, shift: 0.1}
members:
  b4: &member
    kind: fusion
    backbone: tf_efficientnet_b4.ns_jft_in1k
    size: 224
    view: full  # `masked` gives the network the segmented image
    side_width: 512
    side_dropout: 0.25
    hidden: 1024
    hidden_dropout: 0.04
    training:
      frozen_epochs: 10
      epochs: 30
      batch_size: 32
      optimiser: adam
      learning_rate: 0.001
      schedule: plateau
      plateau_factor: 0.5
      plateau_patience: 3
      balance: weights
      augmentation: *moves
  b5: {<<: *member, backbone: tf_efficientnet_b5.ns_jft_in1k}
  b6: {<<: *member, backbone: tf_efficientnet_b6.ns_jft_in1k}
  b7: {<<: *member, backbone: tf_efficientnet_b7.ns_jft_in1k}
vote: {method: weighted}
