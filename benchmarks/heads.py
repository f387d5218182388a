"""What the kernel, the inner layers and the palette add to the heads of `fast`, on held-out rows outside the test set.

python benchmarks/heads.py TABLE ...

The rows are the table's validation rows, or every fifth group of rows where it has under 250.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from mdc_lightning.data import ImageTableDataModule
from mdc_lightning.data.encoded import encode_photos
from mdc_lightning.data.folds import rows_to_learn
from mdc_lightning.decisions.blending import blend
from mdc_lightning.experts import KernelRidge, PaletteRidge
from mdc_lightning.networks.encoder import DINOV2, Encoder, find_weights
from mdc_lightning.recipes.resolving import read_recipe


def kernel_answers(features, widths, target, held):
    heads = KernelRidge((target.amax(0) + 1).tolist(), widths)
    scores = heads.cross_fit(features, target, torch.where(held, 0, -1))
    return torch.stack([own.argmax(1) for own in scores.split(heads.num_classes, dim=1)], dim=1)


def blended_answers(features, widths, target, held):
    """With the palette's heads. Each half of the held-out rows gets the weights that suit the other half."""
    sizes, truth = (target.amax(0) + 1).tolist(), target[held]
    experts, answers = (KernelRidge(sizes, widths), PaletteRidge(sizes)), torch.zeros_like(truth)
    scores = [own.cross_fit(features, target, torch.where(held, 0, -1)).split(sizes, dim=1) for own in experts]
    for j, logits in enumerate(zip(*scores, strict=True)):
        for half in (torch.arange(len(truth)) % 2 == k for k in (0, 1)):
            guide = ~half & (truth[:, j] >= 0)
            found = blend([own[guide] for own in logits], truth[guide, j], torch.zeros(sizes[j]))
            answers[half, j] = (torch.stack(logits, dim=2)[half] @ torch.tensor(found.weights)).argmax(1)
    return answers


def logistic_answers(features, target, held):
    features = StandardScaler().fit(features[~held].float()).transform(features.float()).astype(np.float32)
    answers = []
    for labels in target.T:
        known = (~held & (labels >= 0)).numpy()
        answers.append(
            LogisticRegression(C=0.03, max_iter=200).fit(features[known], labels[known]).predict(features[held])
        )
    return torch.from_numpy(np.column_stack(answers))


@torch.no_grad()
def measure(path):
    torch.manual_seed(0)
    table = ImageTableDataModule(path, **read_recipe("fast")["images"]["data"]).prepared
    rows = rows_to_learn(table, seed=0)
    held = np.isin(rows, table.rows("val"))
    held = torch.from_numpy(held if held.sum() >= 250 else table.groups[rows] % 5 == 0)
    encoder = Encoder(DINOV2, table.schema.main.shape[0], find_weights(DINOV2))
    features, target = encode_photos(encoder, table.inputs["image"], rows), table.learnable_target[rows]
    output = features[:, : encoder.widths[0]]
    variants = [
        logistic_answers(output, target, held),
        kernel_answers(output, encoder.widths[:1], target, held),
        kernel_answers(features[:, : -encoder.widths[-1]], encoder.widths[:-1], target, held),
        blended_answers(features, encoder.widths, target, held),
    ]
    accuracies = [100 * (own == target[held]).sum() / (target[held] >= 0).sum() for own in variants]
    print(f"| {Path(path).parent.name} | {int(held.sum())} | {' | '.join(f'{own:.1f}' for own in accuracies)} |")


if __name__ == "__main__":
    print("| Data | Rows | Logistic | Kernel ridge | Inner layers | Palette |\n|---|---:|---:|---:|---:|---:|")
    for name in sys.argv[1:]:
        measure(name)
