"""What a researcher brings, in a module that a config can name."""

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import Dataset

CLASSES = {"colour": ["red", "green", "blue"], "place": ["top", "bottom"]}


class Bars(Dataset):
    """A noisy bar whose colour and place are the labels, in one of the forms that Datasets give."""

    def __init__(self, rows: int, seed: int = 0, form: str = "pil", noise: int = 60):
        rng = np.random.default_rng(seed)
        self.labels, self.form = rng.integers([3, 2], size=(rows, 2)), form
        self.pixels = rng.integers(noise, size=(rows, 16, 16, 3), dtype=np.uint8)
        for pixels, (colour, place) in zip(self.pixels, self.labels, strict=True):
            pixels[8 * place : 8 * place + 8, :, colour] += 55

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        image, (colour, place) = Image.fromarray(self.pixels[row]), self.labels[row].tolist()
        planes = torch.from_numpy(self.pixels[row]).permute(2, 0, 1)
        return {
            "pil": lambda: (image, (colour, place)),
            "uint8": lambda: (planes, colour, place),
            "float": lambda: (planes / 64 - 1, torch.tensor([colour, place])),
            "random": lambda: (planes / 64 - torch.rand(1), torch.tensor([colour, place])),
            "named": lambda: (image.resize((16, 12 + row % 5)), {"place": place, "colour": CLASSES["colour"][colour]}),
        }[self.form]()


class Net(nn.Module):
    def __init__(self, width: int = 16, stride: int = 2):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, width, 3, stride), nn.BatchNorm2d(width), nn.ReLU(), nn.AdaptiveAvgPool2d(2)
        )

    def forward(self, x):
        return self.layers(x).view(len(x), -1)
