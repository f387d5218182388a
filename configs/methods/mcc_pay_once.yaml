# MCC that pays once per row for a modality. Give --model.modalities '[32, 32, 8]'.
model:
  class_path: mdc_lightning.modules.MultimodalChain
  init_args:
    mode: pay_once
schedule:
  min_steps: 1000
