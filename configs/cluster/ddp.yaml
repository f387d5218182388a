# An overlay for `mdc fit`: every GPU of the node.
trainer:
  devices: auto
  strategy: ddp
