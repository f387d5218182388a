# A pretrained network and the small one err on different photos, so merging them beats either by a clear margin.
model:
  favour: balanced
  imbalance: logit_adjustment
  strength: auto
  dropout: 0.2

images:
  data: {image_size: null, max_image_size: 64, batch_size: 64}
  stages:
    pretrained:
      model: {class_path: MultiHead, backbone: resnet18, pretrained: true, optimizer: adamw, lr: 0.002, weight_decay: 0.05}
      schedule: {epochs: 5, adapt: true, min_steps: 200}
    small:
      model: {class_path: MultiHead, backbone: small, optimizer: muon, lr: 0.02, weight_decay: 0.25}
      schedule: {epochs: 10, adapt: true, min_steps: 300}
    merged:
      model: {class_path: MergedHeads, members: [$pretrained, $small]}
  methods:
    Pretrained network alone: pretrained
    Small network alone: small

gpu:
  data: {max_image_size: 224}
