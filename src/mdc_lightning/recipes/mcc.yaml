# Extract only the modalities that a row needs.

# The default's heads on each input. A photo is opened only if the row's cheaper inputs leave doubt.
images:
  data: {image_size: null, max_image_size: 224, max_megapixels: 400, text: terms}
  model: {favour: balanced}
  stages:
    mcc:
      model: {class_path: LazyHeads}

gpu:
  data: {max_megapixels: null}

# One network for all the groups of columns, beside BR and ECC on all of them. Held-out rows choose its training.
features:
  data: {batch_size: 64}
  choose: [mcc, mcc-long]
  stages:
    br:
      model: {class_path: ClassicalBaseline, method: br}
    ecc:
      model: {class_path: ClassicalBaseline, method: ecc}
    mcc:
      model: &network {class_path: MultimodalChain, mode: pay_once, sure_of: row}
      schedule: {epochs: 30, adapt: true, min_steps: 500}
      search: {noise: [0.25, 0.5, 1]}
    mcc-long:
      model: {<<: *network, noise: 1}
      schedule: {epochs: 60, adapt: true, min_steps: 1000}
  methods:
    BR on all modalities: br
    ECC on all modalities: ecc
