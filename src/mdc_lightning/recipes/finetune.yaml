# The default with --init_from a trained network, which supplies the backbone, its weights and the size of the photos.
images:
  data: {image_size: null}
stages:
  finetune:
    model:
      class_path: MultiHead
      favour: balanced
      imbalance: logit_adjustment
      strength: auto
      optimizer: adamw
      lr: 0.001
      weight_decay: 0.05
      dropout: 0.2
    schedule: {epochs: 4, adapt: true, min_steps: 100}
