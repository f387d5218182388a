# The default: a cross-validated blend of heads on each part of a row. Photos go through a frozen pretrained encoder.
fallback: scratch
data: {text: terms}
model: {favour: balanced, imbalance: logit_adjustment, strength: auto, dropout: 0.2}
stages:
  # A small network errs on other rows than the heads do, but needs many rows to be worth its time.
  m-head:
    model: {class_path: MultiHead}
    schedule: {epochs: 10, adapt: true, min_steps: 300}
    min_val_rows: 500
  heads:
    model: {class_path: FrozenHeads, members: [$m-head]}

images:
  data: {image_size: null, max_image_size: 224, max_megapixels: 400}
  stages:
    m-head:
      model: {entries: [image], backbone: small@64, optimizer: muon, lr: 0.02, weight_decay: 0.25}

features:
  stages:
    m-head:
      model: {entries: [features], optimizer: adamw, lr: 0.004, weight_decay: 0.05}

gpu:
  data: {max_megapixels: null}
