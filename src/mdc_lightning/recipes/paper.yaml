# IMAM as published: ResNet-18 at 32 pixels, SGD, a CDT teacher per dimension, then the student's two phases.
# The paper gives no values; these and the modules' defaults are a reconstruction.
stages:
  teacher:
    each_dimension: true
    model: {class_path: DimensionTeacher}
    search: {strength: [0, 0.05, 0.1, 0.2, 0.3, 0.4]}
  student-embedding:
    model: {class_path: FusionStudent, teachers: $teacher, phase: embedding, keep_teacher_outputs: true}
    search: {embedding_weight: [0.1, 1, 4, 10]}
  student-classifier:
    model:
      class_path: FusionStudent
      teachers: $teacher
      phase: classifier
      keep_teacher_outputs: true
      init_from: $student-embedding
      lr: 0.0125
    schedule: {epochs: 10}
    search: {classifier_weight: [0.1, 1, 4, 10], temperature: [1, 2, 4]}
methods:
  Teachers: teacher
