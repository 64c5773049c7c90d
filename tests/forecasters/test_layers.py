import pytest
import torch
from torch import nn

from stockloom.forecasters.backbones import recur
from stockloom.forecasters.feed_forward import TILE_ROWS, TILE_UNITS, tiled_feed_forward


def assert_same_outputs_and_gradients(found, expected, leaves):
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-5)
    pull = torch.randn_like(expected)
    for ours, torchs in zip(*(torch.autograd.grad(side, leaves, pull) for side in (found, expected)), strict=True):
        torch.testing.assert_close(ours, torchs, atol=2e-5 * float(torchs.abs().max()), rtol=0)


@pytest.mark.parametrize(
    ("batch", "days", "width", "layers", "scale"), [(70, 8, 16, 2, 1), (1, 1, 1, 1, 1), (33, 3, 5, 3, 30)]
)
def test_the_cpu_gru_equals_torchs(batch, days, width, layers, scale):
    torch.manual_seed(0)
    gru = nn.GRU(7, width, layers, batch_first=True)
    windows = (scale * torch.randn(batch, days, 7)).requires_grad_()
    assert_same_outputs_and_gradients(recur(gru, windows), gru(windows)[0], [windows, *gru.parameters()])


def test_the_cpu_gru_passes_nan_on_and_leaves_other_precisions_to_torch():
    gru, windows = nn.GRU(7, 4, batch_first=True), torch.randn(40, 3, 7)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(recur(gru, windows), gru(windows)[0])
    windows[5, 0, 0] = torch.nan
    assert torch.equal(recur(gru, windows).isnan(), gru(windows)[0].isnan())


def test_the_tiled_feed_forward_equals_the_plain_one():
    torch.manual_seed(0)
    first, second = nn.Linear(6, TILE_UNITS + 9), nn.Linear(TILE_UNITS + 9, 6)
    days = torch.randn(TILE_ROWS // 2 + 5, 2, 6, requires_grad=True)
    leaves = [days, *first.parameters(), *second.parameters()]
    assert_same_outputs_and_gradients(tiled_feed_forward(first, second, days), second(first(days).relu()), leaves)
