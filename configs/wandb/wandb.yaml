# An overlay for `mdc fit`: log to Weights & Biases.
wandb:
  project: mdc-lightning
