# From the repository's root:  wandb sweep configs/wandb/sweep.yaml,  then  wandb agent SWEEP_ID
project: mdc-lightning
method: bayes
metric: {name: val/mean_macro_f1, goal: maximize}
command:
  - ${env}
  - mdc
  - fit
  - --config=configs/methods/m_head_imb.yaml
  - --config=configs/data/letter.yaml
  - --config=configs/wandb/wandb.yaml
  - ${args}
parameters:
  model.strength: {values: [0, 0.05, 0.1, 0.2, 0.3, 0.4]}
  model.lr: {distribution: log_uniform_values, min: 0.01, max: 0.2}
