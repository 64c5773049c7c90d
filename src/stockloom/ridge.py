"""Ridge regression on windows."""

import torch

from stockloom.layers import moments_with_label


def last_day_and_mean(windows: torch.Tensor) -> torch.Tensor:
    """Features (B, 2 × factors) of windows (B, days, factors)."""
    return torch.cat([windows[:, -1].float(), windows.float().mean(1)], 1)


def ridge_weights(sums: torch.Tensor, penalty: float) -> tuple[torch.Tensor, torch.Tensor]:
    """The weights and the bias, from the `summed_products` of features and labels."""
    mean, covariance = moments_with_label(sums)
    weights = torch.linalg.solve(covariance[:-1, :-1] + penalty * torch.eye(len(mean) - 1), covariance[:-1, -1])
    return weights, mean[-1] - weights @ mean[:-1]
