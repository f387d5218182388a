"""IMAM's two ways to learn from a teacher (Shi et al., "Revisiting multi-dimensional classification")."""

from torch import Tensor
from torch.nn.functional import kl_div, normalize


def embedding_distillation(student: Tensor, teacher: Tensor) -> Tensor:
    """The mean distance between ``(rows, width)`` embeddings, each scaled to unit length."""
    return (normalize(student.float()) - normalize(teacher.float())).norm(dim=1).mean()


def classifier_distillation(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """The mean ``KL(softmax(teacher / temperature) || softmax(student))`` of ``(rows, classes)`` logits."""
    softened = (teacher.float() / temperature).log_softmax(1)
    return kl_div(student.float().log_softmax(1), softened, reduction="batchmean", log_target=True)
