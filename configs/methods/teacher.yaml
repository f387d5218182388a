# One of IMAM's teachers. Give --model.dimension a column's name or position.
model:
  class_path: mdc_lightning.modules.DimensionTeacher
  init_args:
    dimension: 0
