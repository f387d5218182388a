# IMAM for deployment: the fine-tuned encoder of `best` teaches each dimension to a MobileNet of about 12 MB.
images:
  data: {image_size: null, min_image_size: 112, max_image_size: 224, max_megapixels: 400, batch_size: 32, shift: 4}
  model: {favour: balanced, imbalance: logit_adjustment, strength: auto, lr: 0.002, weight_decay: 0.05}
  stages:
    teacher:
      model:
        class_path: FineTuned
        backbone: vit_small_patch14_dinov2.lvd142m@112
        backbone_lr: 0.00015
        freeze_below: 0.12
      schedule: {epochs: 4, adapt: true, min_steps: 300}
      framed: true
    student:
      model:
        class_path: CompactStudent
        backbone: mobilenetv4_conv_small.e2400_r224_in1k@128
        teachers: [$teacher]
        backbone_lr: 0.0004
        layer_decay: 1
        mixed_share: 0.75
      schedule: {epochs: 24, adapt: true, min_steps: 600}
      framed: true
  methods:
    Teacher: teacher

gpu:
  data: {max_megapixels: null}
  stages:
    teacher:
      model: {backbone: vit_small_patch14_dinov2.lvd142m@224}
      schedule: {epochs: 10}
    student:
      schedule: {epochs: 60}
