"""What to train: typed settings, stages, and the YAML files of the shipped recipes."""
