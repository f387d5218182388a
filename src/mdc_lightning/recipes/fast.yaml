# The default. On photos, heads on a frozen pretrained encoder. On a feature table, it is `scratch`.
fallback: scratch

images:
  data: {image_size: null, max_image_size: 224, max_megapixels: 400}
  model: {favour: balanced}
  stages:
    # A small network errs on other photos than the encoder does, but needs many rows to be worth its time.
    m-head:
      model:
        class_path: MultiHead
        backbone: small@64
        imbalance: logit_adjustment
        strength: auto
        dropout: 0.2
        optimizer: muon
        lr: 0.02
        weight_decay: 0.25
      schedule: {epochs: 10, adapt: true, min_steps: 300}
      min_val_rows: 500
    heads:
      model: {class_path: FrozenHeads, members: [$m-head]}

gpu:
  data: {max_megapixels: null}
