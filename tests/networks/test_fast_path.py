from copy import deepcopy

import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close

from mdc_lightning.networks.classifier import Classifier
from mdc_lightning.networks.folding import folded
from mdc_lightning.networks.small_maps import SmallMapConv, shortcut_small_maps


def test_resnet_matches_stock_timm_in_outputs_gradients_and_keys():
    torch.manual_seed(0)
    stock, x = (
        timm.create_model("resnet18", num_classes=0, zero_init_last=False).double(),
        torch.randn(4, 3, 32, 32).double(),
    )
    fast = deepcopy(stock)
    shortcut_small_maps(fast, x)
    assert sum(p.numel() for p in fast.parameters()) < 4.3e6
    assert isinstance(fast.layer3[1].conv1, SmallMapConv)
    for network in (stock, fast):
        network(x).sin().sum().backward()
        torch.optim.SGD(network.parameters(), 0.1).step()
    assert list(fast.state_dict()) == list(stock.state_dict())
    assert_close(fast.state_dict(), stock.state_dict())
    assert_close(fast(x), stock(x))


@pytest.mark.parametrize("size", [(1, 1), (2, 2), (1, 3), (3, 3), (4, 4)])
@pytest.mark.parametrize("geometry", [(3, 1, 1, 1), (3, 2, 1, 1), (1, 2, 0, 1), (5, 2, 2, 1), (3, 1, 2, 2)])
def test_any_geometry_is_exact(size, geometry):
    stock, x = nn.Sequential(nn.Conv2d(3, 4, *geometry)), torch.randn(2, 3, *size)
    fast = deepcopy(stock)
    shortcut_small_maps(fast, x)
    assert_close(fast(x), stock(x))
    other = torch.randn(2, 3, 7, 7)
    assert_close(fast(other), stock(other))


def test_weights_from_32_pixels_work_at_64_as_in_stock_timm():
    small, large = (Classifier("resnet18", {"image": (size, size, 3)}, [3]) for size in (32, 64))
    for weight in small.parameters():
        weight.data += 0.01 * torch.randn_like(weight)
    large.load_state_dict(small.state_dict())
    stock = timm.create_model("resnet18", num_classes=0).eval()
    stock.load_state_dict(small.backbone.state_dict())
    photos = large.example()["image"]
    mean, std = (torch.tensor(stock.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    expected = stock((photos.permute(0, 3, 1, 2) / 255 - mean) / std)
    assert_close(large.eval().features(photos), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("backbone", "size", "folds"),
    [
        ("small", 48, True),
        ("resnet10t", 32, True),
        ("mobilenetv4_conv_small_050", 32, False),
        ("test_vit", 32, False),
        ("test_convnext", 32, False),
        ("small+test_resnet", 32, True),
    ],
)
def test_every_kind_of_backbone_trains_and_folds(backbone, size, folds):
    torch.manual_seed(0)
    network = Classifier(backbone, {"image": (size, size, 3)}, [2, 3], project=True)
    photos = torch.randint(256, (8, size, size, 3)).byte()
    sum(z.square().mean() for z in network(photos).logits).backward()
    assert all(weight.grad is not None for weight in network.parameters())
    torch.optim.SGD(network.parameters(), 0.001).step()
    lean = folded(network)
    assert_close(lean(photos).logits, network.eval()(photos).logits, atol=1e-4, rtol=1e-4)
    assert isinstance(lean.projections[0], nn.Identity)
    assert not folds or not any(isinstance(layer, nn.BatchNorm2d) for layer in lean.modules())
