# One small model, no download, and a bias toward rare classes that is chosen on validation rows.
model:
  favour: balanced
  imbalance: logit_adjustment
  strength: auto
  dropout: 0.2
schedule: {epochs: 10, adapt: true, min_steps: 300}

images:
  data: {image_size: null, max_image_size: 64}
  stages:
    m-head:
      model: {class_path: MultiHead, backbone: small, optimizer: muon, lr: 0.02, weight_decay: 0.25}

features:
  choose: [logistic, forest, mlp]
  stages:
    logistic:
      model: {class_path: ClassicalBaseline, base: logistic}
      max_rows: 200000
    forest:
      model: {class_path: ClassicalBaseline, base: forest}
      max_rows: 20000
    mlp:
      model: {class_path: MultiHead, optimizer: adamw, lr: 0.004, weight_decay: 0.05}
