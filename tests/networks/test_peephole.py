import torch
from torch.testing import assert_close

from mdc_lightning.networks.chain import gini_order
from mdc_lightning.networks.peephole import PeepholeCell


def test_the_cell_follows_the_papers_equations():
    cell = PeepholeCell(links=2, inputs=5, hidden=3)
    torch.nn.init.normal_(cell.bias)
    xs, hs, cs = torch.randn(2, 4, 5), torch.randn(2, 4, 3), torch.randn(2, 4, 3)
    new_h, new_c = cell(xs, hs, cs)
    for link, (x, h, c) in enumerate(zip(xs, hs, cs, strict=True)):
        w_f, w_i, w_c, w_o = torch.cat([cell.from_hidden[link], cell.from_input[link]]).chunk(4, dim=1)
        b_f, b_i, b_c, b_o = cell.bias[link].chunk(4, dim=1)
        p_f, p_i = cell.from_old_cell[link].chunk(2, dim=1)
        f = (torch.cat([c, h, x], 1) @ torch.cat([p_f, w_f]) + b_f).sigmoid()
        i = (torch.cat([c, h, x], 1) @ torch.cat([p_i, w_i]) + b_i).sigmoid()
        c = f * c + i * (torch.cat([h, x], 1) @ w_c + b_c).tanh()
        o = (torch.cat([c, h, x], 1) @ torch.cat([cell.from_new_cell[link], w_o]) + b_o).sigmoid()
        assert_close((new_h[link], new_c[link]), (o * c.tanh(), c))


def test_the_chain_starts_with_the_largest_gini_index():
    assert gini_order([[90, 10], [50, 50], [34, 33, 33]]) == [2, 1, 0]
