"""The plain version: stock timm, a per-image torchvision DataLoader, stock Lightning and stock torchmetrics."""

from pathlib import Path

import pandas as pd
import timm
import torch
from PIL import Image
from pytorch_lightning import LightningModule
from torch import nn
from torch.nn.functional import cross_entropy, kl_div, normalize
from torchmetrics.classification import MulticlassAUROC, MulticlassF1Score
from torchvision import transforms


class Photos(torch.utils.data.Dataset):
    def __init__(self, paths, target, size, augment):
        self.paths, self.target = paths, target
        shift = [transforms.RandomCrop(size, padding=2, padding_mode="edge")] * augment
        self.transform = transforms.Compose(
            [
                transforms.Resize((size, size)),
                *shift,
                transforms.ToTensor(),
                transforms.Normalize([0.5] * 3, [0.25] * 3),
            ]
        )

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        return self.transform(Image.open(self.paths[row]).convert("RGB")), self.target[row]


def loader(paths, target, size=32, train=False):
    workers = 8 if torch.cuda.is_available() else 1
    photos = Photos(paths, target, size, train)
    return torch.utils.data.DataLoader(photos, 128, shuffle=train, num_workers=workers, persistent_workers=True)


class Plain(LightningModule):
    """M-Head; with ``project``, M-Emb; with ``teachers`` too, a student in either phase."""

    def __init__(self, num_classes, columns=None, project=False, teachers=(), phase="embedding"):
        super().__init__()
        self.columns, self.phase = columns or range(len(num_classes)), phase
        self.backbone = timm.create_model("resnet18", num_classes=0)
        self.projections = nn.ModuleList(
            nn.Linear(512, 512, bias=False) if project else nn.Identity() for _ in self.columns
        )
        self.heads = nn.ModuleList(nn.Linear(512, num_classes[j]) for j in self.columns)
        self.teachers = nn.ModuleList(teachers).requires_grad_(False).eval()

    def forward(self, photos):
        features = self.backbone(photos)
        embeddings = [projection(features) for projection in self.projections]
        return [head(e) for head, e in zip(self.heads, embeddings, strict=True)], embeddings

    def training_step(self, batch):
        photos, target = batch
        logits, embeddings = self(photos)
        loss = sum(cross_entropy(z, target[:, j], ignore_index=-1) for z, j in zip(logits, self.columns, strict=True))
        for teacher, z, e in zip(self.teachers, logits, embeddings, strict=False):
            (their_z,), (their_e,) = teacher(photos)
            if self.phase == "embedding":
                loss = loss + 4 * (normalize(e) - normalize(their_e)).norm(dim=1).mean()
            else:
                loss = loss + kl_div(z.log_softmax(1), (their_z / 2).softmax(1), reduction="batchmean")
        return loss

    def validation_step(self, batch):
        photos, target = batch
        answers = torch.stack([z.argmax(1) for z in self(photos)[0]], dim=1)
        self.log("accuracy", (answers == target[:, list(self.columns)]).float().mean())

    def configure_optimizers(self):
        weights = [weight for weight in self.parameters() if weight.requires_grad]
        return torch.optim.SGD(weights, 0.05, momentum=0.9, nesterov=True, weight_decay=5e-4)


@torch.no_grad()
def classify(model, folder, out):
    paths = sorted(Path(folder).rglob("*.jpg"))
    batches = [
        torch.stack([part for z in model(photos)[0] for part in z.softmax(1).max(1)], dim=1)
        for photos, _ in loader(paths, [0] * len(paths))
    ]
    pd.DataFrame(torch.cat(batches).numpy(), index=paths).to_csv(out)


def metrics(logits, target):
    for z, y in zip(logits, target.T, strict=True):
        for metric in (MulticlassF1Score(z.shape[1]), MulticlassAUROC(z.shape[1])):
            for some, truth in zip(z.split(256), y.split(256), strict=True):
                metric.update(some, truth)
            metric.compute()
