# `fast`, joined by the same encoder after fine-tuning. Each network stays only if the validation rows show that it helps.
images:
  data: {image_size: null, min_image_size: 112, max_image_size: 224, max_megapixels: 400, batch_size: 32, shift: 4, text: terms}
  model: {favour: balanced, imbalance: logit_adjustment, strength: auto, entries: [image]}
  stages:
    frozen:
      model: {class_path: FrozenHeads}
    small:
      model: {class_path: MultiHead, backbone: small@64, dropout: 0.2, optimizer: muon, lr: 0.02, weight_decay: 0.25}
      schedule: {epochs: 16, adapt: true, min_steps: 600}
      min_val_rows: 500
      framed: true
    pretrained:
      model:
        class_path: FineTuned
        backbone: vit_small_patch14_dinov2.lvd142m@112
        backbone_lr: 0.00015
        freeze_below: 0.12
        lr: 0.002
        weight_decay: 0.05
      schedule: {epochs: 4, adapt: true, min_steps: 300}
      framed: true
    merged:
      model: {class_path: FrozenHeads, members: [$pretrained, $small]}
  methods:
    Frozen encoder alone: frozen
    Fine-tuned network alone: pretrained

gpu:
  data: {max_megapixels: null}
  stages:
    pretrained:
      model: {backbone: vit_small_patch14_dinov2.lvd142m@224}
      schedule: {epochs: 10}
