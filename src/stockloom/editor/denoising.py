"""The multi-step edit: noise a window to some level, then denoise it under guidance (DiffsFormer, Algorithm 2)."""

import math
from typing import Any

import torch

from stockloom.editor.prior import GaussianPrior
from stockloom.editor.transformer import FactorDiT
from stockloom.errors import InputError


def noise_levels(scheduler: Any) -> torch.Tensor:
    """σ of each step, where the noisy window is proportional to x + σε. Step t, from 1, is at index t - 1."""
    return ((1 - scheduler.alphas_cumprod) / scheduler.alphas_cumprod).sqrt()


def predict_noise(
    transformer: FactorDiT,
    prior: GaussianPrior,
    sample: torch.Tensor,
    timestep: torch.Tensor,
    sigma: torch.Tensor,
    labels: torch.Tensor,
    sectors: torch.Tensor,
) -> torch.Tensor:
    """ε in `sample` = (x + σε) / √(1 + σ²)."""
    if not transformer.config.on_prior:
        return transformer(sample, timestep, labels, sectors)
    known = transformer.conditions_in_use(labels, sectors)[0].nan_to_num()
    estimate = prior.noise_estimate(sample * (1 + sigma.square()).sqrt()[:, None, None], sigma, known)
    return estimate + transformer(sample, timestep, labels, sectors, estimate)


def nearest_step_count(edit_step: int, wanted: int) -> int:
    divisors = (count for count in range(1, edit_step + 1) if edit_step % count == 0)
    return min(divisors, key=lambda count: abs(math.log(count / wanted)))


def scheduler_until(scheduler: Any, edit_step: int, steps: int) -> Any:
    """The same scheduler on the first `edit_step` betas, so that its own grid starts at that level."""
    if scheduler.config.get("clip_sample") or scheduler.config.get("thresholding"):
        raise InputError("This scheduler clips its predictions, which ruins z-scores. Build it with clip_sample=False.")
    if steps < 1 or edit_step % steps:
        raise InputError(
            f"num_inference_steps={steps} does not divide edit_step={edit_step}, so the scheduler would step to the "
            f"wrong levels. Use {nearest_step_count(edit_step, max(steps, 1))}, or another count that divides it."
        )
    betas = scheduler.betas[:edit_step].tolist()
    config = {key: value for key, value in scheduler.config.items() if key != "_use_default_values"}
    own = type(scheduler).from_config(
        config, num_train_timesteps=edit_step, trained_betas=betas, timestep_spacing="trailing"
    )
    own.set_timesteps(steps)
    return own


def denoise(
    transformer: FactorDiT,
    prior: GaussianPrior,
    scheduler: Any,
    sample: torch.Tensor,
    labels: torch.Tensor,
    sectors: torch.Tensor,
    guidance_scale: float,
) -> torch.Tensor:
    """Run a scheduler from `scheduler_until`, with predictor-free guidance (equation 10)."""
    sigmas = noise_levels(scheduler)
    guided = guidance_scale != 1
    if guided:
        labels = torch.cat([labels, torch.full_like(labels, torch.nan)])
        sectors = torch.cat([sectors, torch.zeros_like(sectors)])
    for timestep in scheduler.timesteps:
        step = torch.full_like(labels, float(timestep))
        sigma = torch.full_like(labels, float(sigmas[int(timestep)]))
        inputs = torch.cat([sample, sample]) if guided else sample  # with the conditions, then with the nulls
        noise = predict_noise(transformer, prior, inputs, step, sigma, labels, sectors)
        if guided:
            conditional, null = noise.chunk(2)
            noise = null.lerp(conditional, guidance_scale)
        sample = scheduler.step(noise, timestep, sample).prev_sample
    return sample
