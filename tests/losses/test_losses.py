import pytest
import torch
from torch.nn.functional import cross_entropy

from mdc_lightning import losses

N = torch.tensor([100.0, 10.0, 1.0])
Z = torch.randn(6, 3, generator=torch.Generator().manual_seed(0))
Y = torch.tensor([0, 1, 2, 0, 0, 1])
MARGINS = 30 * 0.5 * (1 / N) ** 0.25 * torch.eye(3)[Y]
WEIGHTS = 1 / (1 - 0.9999 ** N.double()).float()


@pytest.mark.parametrize(
    ("kind", "strength", "progress", "expected"),
    [
        ("none", None, 0, cross_entropy(Z, Y)),
        ("cdt", 0.3, 0, cross_entropy(Z / (100 / N) ** 0.3, Y)),
        ("balanced_softmax", None, 0, -((N * Z.exp())[range(6), Y] / (N * Z.exp()).sum(1)).log().mean()),
        ("logit_adjustment", 0.5, 0, cross_entropy(Z + 0.5 * (N / 111).log(), Y)),
        ("ldam", None, 0.7, cross_entropy(Z - MARGINS, Y)),
        ("ldam", None, 0.9, cross_entropy(Z - MARGINS, Y, WEIGHTS)),
        ("class_balanced", None, 0, cross_entropy(Z, Y, WEIGHTS)),
    ],
)
def test_imbalance_losses_follow_their_formulas_and_mask_missing_labels(kind, strength, progress, expected):
    loss = losses.ImbalanceLoss([100, 10, 0], kind, strength)
    assert loss(torch.cat([Z, Z]), torch.cat([Y, Y * 0 - 1]), progress) == pytest.approx(float(expected), rel=1e-5)
    logits = Z.clone().requires_grad_()
    nothing = loss(logits, Y * 0 - 1, progress)
    nothing.backward()
    assert nothing == 0 and not logits.grad.any()


def test_distillation_on_worked_cases():
    assert losses.embedding_distillation(torch.tensor([[3.0, 0]]), torch.tensor([[0, 5.0]])) == pytest.approx(2**0.5)
    softened = (Z / 2).softmax(1)
    expected = (softened * (softened / Z.flip(0).softmax(1)).log()).sum(1).mean()
    assert losses.classifier_distillation(Z.flip(0), Z, 2) == pytest.approx(float(expected), rel=1e-5)


def test_prior_shift_is_zero_for_the_same_mix_and_one_for_a_balanced_one():
    assert losses.prior_shift([900, 90, 10], [88, 11, 1]) == 0
    assert losses.prior_shift([900, 90, 10], [50, 50, 50]) == 1
    assert losses.prior_shift([900, 90, 10], [1, 1, 0]) == 0


def test_neighbour_margin_and_hinge_on_a_worked_case():
    distances = torch.tensor([[[9.0, 9.0], [0.0, 16.0], [7.0, 0.0]]])
    same, read = torch.tensor([[True, False]]), torch.tensor([[True, False, False]])
    margins = losses.best_modality(distances, read, same, ~same)
    assert margins[0, 1:].tolist() == pytest.approx([(5 - 3) / (5 + 3), (3 - 4) / (3 + 4)])
    assert losses.modality_hinge(torch.tensor([[9.0, 0.5, 0.2]]), torch.tensor([1]), ~read) == pytest.approx(0.7)
