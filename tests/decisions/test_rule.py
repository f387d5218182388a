import torch

from mdc_lightning.decisions import DecisionRule, review_curve
from mdc_lightning.inference.review import review_threshold
from mdc_lightning.labels import LabelSpace
from mdc_lightning.reporting.findings import calibration_error

LABELS = LabelSpace(["a"], [["x", "y", "z"]], [[850, 120, 30]])


def overconfident(rows, seed):
    """Targets drawn from known probabilities, and logits three times too large."""
    torch.manual_seed(seed)
    true = 1.5 * torch.randn(rows, 3) + torch.tensor([850.0, 120, 30]).log()
    return [3 * true], true.softmax(1).multinomial(1)


def fitted(favour, rows=3000):
    rule = DecisionRule(LABELS)
    rule.fit(*overconfident(rows, 0), favour)
    return rule


def test_favour_orders_the_bias_and_few_rows_give_none():
    accuracy, balanced, rare = (float(fitted(f).strength) for f in ("accuracy", "balanced", "rare"))
    assert abs(accuracy) < 0.5 and accuracy <= balanced < rare
    assert fitted("none").strength == 0 == fitted("rare", rows=40).strength


def test_confidence_is_the_chance_of_being_right_even_after_the_bias():
    logits, target = overconfident(20_000, 1)
    for rule, low, high in ((DecisionRule(LABELS), 0.1, 1), (fitted("rare"), 0, 0.02)):
        predictions = rule(logits)
        assert low < calibration_error(predictions.confidence[:, 0], (predictions.answers == target)[:, 0]) < high


def test_kept_answers_reach_the_accuracy_on_new_rows():
    rule, (logits, target) = fitted("balanced"), overconfident(20_000, 1)
    predictions = rule(logits)
    kept = predictions.confidence >= review_threshold(rule.curves[0], 0.95)
    assert (predictions.answers == target)[kept].float().mean() > 0.945 and 0.2 < kept.float().mean() < 0.9


def test_ten_right_answers_do_not_support_a_high_accuracy():
    assert review_threshold(review_curve(torch.rand(10), torch.ones(10, dtype=torch.bool)), 0.95) is None
    assert review_threshold(DecisionRule(LABELS).curves[0], 0.5) is None
