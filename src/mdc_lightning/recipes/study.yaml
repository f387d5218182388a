# The methods of the IMAM paper's Tables 5 and 6, for `mdc compare`. MCC joins them where modalities are given.
data: {hierarchy: false}  # Each method answers as it was published.
stages:
  m-head:
    model: {class_path: MultiHead}
  m-emb:
    model: {class_path: MultiEmbedding}
  m-head-imb:
    model: {class_path: MultiHead, imbalance: cdt}
    search: &gamma {strength: [0, 0.05, 0.1, 0.2, 0.3, 0.4]}
  m-emb-imb:
    model: {class_path: MultiEmbedding, imbalance: cdt}
    search: *gamma
  teacher:
    each_dimension: true
    model: {class_path: DimensionTeacher}
    search: *gamma
  student-embedding:
    model: &student {class_path: FusionStudent, teachers: $teacher, keep_teacher_outputs: true}
    search: {embedding_weight: [0.1, 1, 4, 10]}
  student-classifier:
    model: {<<: *student, phase: classifier, init_from: $student-embedding, lr: 0.0125}
    schedule: {epochs: 10}
    search: &softening {classifier_weight: [0.1, 1, 4, 10], temperature: [1, 2, 4]}
  student-classifier-only:
    model: {<<: *student, phase: classifier}
    search: *softening
  br:
    model: {class_path: ClassicalBaseline, method: br}
  ecc:
    model: {class_path: ClassicalBaseline, method: ecc}
  kram:
    model: {class_path: ClassicalBaseline, method: kram, base: svm}
  lefa:
    model: {class_path: ClassicalBaseline, method: lefa, base: svm}

images:
  model: {features_from: $m-head}

# With --frozen. The photos have the size that `fast` gives them, so the two share their cached features.
encoded:
  data: {image_size: null, max_image_size: 224, max_megapixels: 400}

methods:
  BR: br
  ECC: ecc
  KRAM: kram
  LEFA: lefa
  M-Head: m-head
  M-Emb: m-emb
  M-Head_Imb: m-head-imb
  M-Emb_Imb: m-emb-imb
  IMAM_1st: teacher
  CLS-Distill: student-classifier-only
  EMB-Distill: student-embedding
  IMAM: student-classifier
