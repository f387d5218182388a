"""MCC's recurrent cell (Zhang et al. 2019), for all the links of a chain at once."""

import torch
from torch import Tensor, nn


def uniform(*shape: int, fan_in: int) -> nn.Parameter:
    """Weights drawn as ``nn.Linear`` draws its own."""
    return nn.Parameter((2 * torch.rand(shape) - 1) / fan_in**0.5)


class PeepholeCell(nn.Module):
    """An LSTM cell whose gates see the cell state through full matrices, which ``nn.LSTMCell`` lacks.

    Every weight has a leading axis of links. Gates are in the order forget, input, candidate, output.
    """

    def __init__(self, links: int, inputs: int, hidden: int) -> None:
        super().__init__()
        self.from_input = uniform(links, inputs, 4 * hidden, fan_in=inputs)
        self.from_hidden = uniform(links, hidden, 4 * hidden, fan_in=hidden)
        self.from_old_cell = uniform(links, hidden, 2 * hidden, fan_in=hidden)
        self.from_new_cell = uniform(links, hidden, hidden, fan_in=hidden)
        self.bias = nn.Parameter(torch.zeros(links, 1, 4 * hidden))

    def forward(self, x: Tensor, h: Tensor, cell: Tensor, links: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """Step from ``(links, rows, inputs)`` and two ``(links, rows, hidden)`` states to the next two."""
        gates = self.bias[links].baddbmm(x, self.from_input[links]).baddbmm(h, self.from_hidden[links])
        keep, candidate, output = gates.split([2 * h.shape[2], h.shape[2], h.shape[2]], dim=2)
        forget, admit = keep.baddbmm(cell, self.from_old_cell[links]).sigmoid().chunk(2, dim=2)
        cell = forget * cell + admit * candidate.tanh()
        return output.baddbmm(cell, self.from_new_cell[links]).sigmoid() * cell.tanh(), cell
