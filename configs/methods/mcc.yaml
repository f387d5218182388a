# MCC as in its paper. Give --model.modalities '[32, 32, 8]'.
model:
  class_path: mdc_lightning.modules.MultimodalChain
  init_args:
    mode: per_label
schedule:
  min_steps: 1000
