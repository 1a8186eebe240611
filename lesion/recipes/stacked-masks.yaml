# VGG16 and ResNet50 each give a mask and a label; a small CNN stacks their out-of-fold answers.
test_fraction: 0.3
data: {target: malignant, require_metadata: true}
trunks:
  gate: {backbone: vit_small_patch14_dinov2.lvd142m, size: 112}
gate: gate
segmenter:  # places the crops
  kind: trunk
  trunk: gate
  images: 2000
  training: {epochs: 8, batch_size: 16, learning_rate: 0.005, iou_weight: 4}
members:
  vgg16:
    kind: mask
    backbone: vgg16.tv_in1k
    pool: average
    dropout: 0.3
    training: &training
      frozen_epochs: 10
      epochs: 0
      batch_size: 32
      optimiser: sgd
      learning_rate: 0.01
      schedule: plateau
      plateau_factor: 0.35
      plateau_patience: 2
      lowest_rate: 0.00001
      early_stopping: 4
      balance: sampling
      augmentation: {flip: none, rotation: 180, zoom: 0.1, shift: 0.1}
  resnet50:
    kind: mask
    backbone: resnet50.a1_in1k
    pool: flatten
    training: {<<: *training, frozen_epochs: 0, epochs: 10, optimiser: adam, learning_rate: 0.001}
  svm: {kind: svm, baseline: true, metadata: false}
  cnn:
    kind: plain
    baseline: true
    training: &adam {<<: *training, frozen_epochs: 0, epochs: 10, optimiser: adam, learning_rate: 0.001}
vote:
  method: stacking
  stacker:
    training: {<<: *adam, iou_weight: 4, augmentation: {flip: both}}
