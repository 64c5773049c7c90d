"""What each part of the editor is trained to do."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from stockloom.editor.denoising import noise_levels, predict_noise
from stockloom.editor.pipeline import Edit, FactorEditPipeline
from stockloom.editor.steering import LabelSteering
from stockloom.editor.student import MAX_GUIDANCE, OnePassEditor
from stockloom.factors.windows import Batch, SampleObjective, Samples
from stockloom.hardware import compute_dtype
from stockloom.layers import fast_noise
from stockloom.progress import progress
from stockloom.training.objective import Objective, draw_without_replacement


class NoisedBatch(NamedTuple):
    noise: torch.Tensor
    sample: torch.Tensor  # (x + σε) / √(1 + σ²)
    timestep: torch.Tensor
    sigma: torch.Tensor


class DenoisingLosses(NamedTuple):
    editor: float
    prior: float


class Denoising(SampleObjective):
    """Equation 8, on levels up to the highest trained one (§3.2), with conditions dropped at random."""

    def __init__(self, editor: FactorEditPipeline, samples: Samples, batch_size: int, condition_dropout: float) -> None:
        super().__init__(samples, batch_size)
        self.editor = editor
        self.transformer = editor.transformer  # the one part that is trained
        self.condition_dropout = condition_dropout
        self.sigmas = noise_levels(editor.scheduler)[: self.transformer.config.trained_steps].to(editor.device)

    def _noised(self, batch: Batch) -> NoisedBatch:
        windows = self.editor.with_label_factor(batch.windows, batch.labels)
        timestep = torch.randint(len(self.sigmas), batch.labels.shape, device=windows.device)
        noise = fast_noise(windows)
        sigma = self.sigmas[timestep]
        sample = windows.addcmul(sigma[:, None, None], noise) * (1 + sigma.square()).rsqrt()[:, None, None]
        return NoisedBatch(noise, sample, timestep, sigma)

    def _predict(self, noised: NoisedBatch, labels: torch.Tensor, sectors: torch.Tensor) -> torch.Tensor:
        prior = self.editor.prior
        return predict_noise(self.transformer, prior, noised.sample, noised.timestep, noised.sigma, labels, sectors)

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        batch = self.samples.batch(indices)
        noised = self._noised(batch)
        # Each condition is also dropped alone, so that a window with no label or an unseen sector is nothing new.
        no_condition, no_label, no_sector = torch.rand(3, len(indices), device=indices.device) < self.condition_dropout
        labels = batch.labels.masked_fill(no_condition | no_label, torch.nan)
        sectors = batch.groups[:, 0].masked_fill(no_condition | no_sector, 0)
        return nn.functional.mse_loss(self._predict(noised, labels, sectors), noised.noise)

    @torch.no_grad()
    def evaluate(self, samples: Samples, limit: int = 4096) -> DenoisingLosses:
        """The loss of the editor, and of the Gaussian prior alone as its control."""
        errors = []
        for batch in samples.batches(512, self.editor.device, limit):
            noised = self._noised(batch)
            by_editor = self._predict(noised, batch.labels, batch.groups[:, 0])
            noisy = noised.sample * (1 + noised.sigma.square()).sqrt()[:, None, None]
            by_prior = self.editor.prior.noise_estimate(noisy, noised.sigma, batch.labels)
            errors.append((torch.stack([by_editor, by_prior]) - noised.noise).square().mean((2, 3)))
        return DenoisingLosses(*torch.cat(errors, 1).mean(1).tolist())


class Examples(NamedTuple):
    """Edits by the transformer: the code before and after (N, components), and how each was edited (N,)."""

    noisy: torch.Tensor
    target: torch.Tensor
    sigma: torch.Tensor
    guidance: torch.Tensor
    labels: torch.Tensor
    sectors: torch.Tensor


class Distillation(Objective):
    """The student against the transformer's stored edits: half at the defaults, half over all other settings."""

    @torch.no_grad()
    def __init__(
        self, editor: FactorEditPipeline, student: OnePassEditor, samples: Samples, count: int, batch_size: int
    ) -> None:
        super().__init__()
        self.editor = editor
        self.student = student
        self.batch_size = batch_size
        usual = editor.plan(num_inference_steps=editor.denoising_steps(editor.settings.edit.edit_step))
        chosen = torch.randperm(len(samples))[:count].to(editor.device)
        # Each piece has one plan. A GPU likes large ones, but there must be enough of them to cover every level.
        piece_size = 256 if editor.device.type == "cpu" else int(np.clip(len(chosen) // 24, 256, 2048))
        pieces = []
        with progress("Editing in several steps", len(chosen)) as advance:
            for index, indices in enumerate(chosen.split(piece_size)):
                plan = usual if index % 2 == 0 else self._other_plan(usual, index // 2)
                pieces.append(self._teach(samples.batch(indices), plan))
                advance(len(indices))
        self.examples = Examples(*(torch.cat(column) for column in zip(*pieces, strict=True)))

    def _other_plan(self, usual: Edit, index: int) -> Edit:
        """The levels go round in sixths of the highest, and two plans in five have a random guidance."""
        sixths = 1 + index % 6
        level = self.editor.transformer.config.trained_steps * sixths // 6
        step = max(level - level % 10, 1)  # so that ten steps of the transformer divide it
        guidance = float(MAX_GUIDANCE * torch.rand(())) if index % 5 < 2 else usual.guidance_scale
        steps = self.editor.denoising_steps(step)
        return replace(usual, edit_step=step, guidance_scale=guidance, num_inference_steps=steps)

    def _teach(self, batch: Batch, plan: Edit) -> Examples:
        editor = self.editor
        windows = editor.with_label_factor(batch.windows, batch.labels)
        sigma = float(noise_levels(editor.scheduler)[plan.edit_step - 1])
        noisy = windows + sigma * torch.randn_like(windows)
        edited = editor.denoise(noisy / (1 + sigma**2) ** 0.5, batch.labels, batch.groups[:, 0], plan)
        labels, sectors = editor.transformer.conditions_in_use(batch.labels, batch.groups[:, 0])
        return Examples(
            noisy=editor.prior.encode(noisy, self.student.config.components),
            target=editor.prior.encode(edited, self.student.config.components),
            sigma=torch.full_like(labels, sigma),
            guidance=torch.full_like(labels, plan.guidance_scale),
            labels=labels.nan_to_num(),
            sectors=sectors,
        )

    def draw(self, step: int, seed: int) -> np.ndarray:
        return draw_without_replacement(len(self.examples.target), self.batch_size, step, seed)

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        batch = Examples(*(column[indices] for column in self.examples))
        prior = self.editor.prior
        edited = self.student(prior, batch.noisy, batch.sigma, batch.guidance, batch.labels, batch.sectors)
        reach = batch.sigma[:, None] * prior.kept(batch.sigma, edited.shape[1])
        return ((edited - batch.target) / reach).square().mean()


class Scoring(SampleObjective):
    """The scorer f of `steering`: the label from the window."""

    def __init__(self, scorer: nn.Module, samples: Samples, batch_size: int) -> None:
        super().__init__(samples, batch_size)
        self.scorer = scorer

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        batch = self.samples.batch(indices, compute_dtype(indices.device))
        return nn.functional.mse_loss(self.scorer(batch.windows), batch.labels)


class Transport(Objective):
    """The potential φ of `steering`, on `count` stored edits like those that it will move.

    Real windows would not do: they lie in clusters, and φ would step between those in place of sloping.
    """

    @torch.no_grad()
    def __init__(
        self,
        editor: FactorEditPipeline,
        steering: LabelSteering,
        scorer: nn.Module,
        samples: Samples,
        count: int,
        batch_size: int,
    ) -> None:
        super().__init__()
        self.steering = steering
        self.batch_size = batch_size
        components = steering.config.components
        self.variances = editor.prior.variances[:components]
        plan = editor.plan()
        chosen = torch.from_numpy(draw_without_replacement(len(samples), count, 0, seed=0)).to(editor.device)
        codes = []
        scores = []
        for indices in chosen.split(batch_size):
            batch = samples.batch(indices, compute_dtype(editor.device))
            unknown = torch.full_like(batch.labels, torch.nan)  # no held-out label may reach the steering
            edited = editor.edit(batch.windows, unknown, batch.groups[:, 0], plan).windows
            codes.append(editor.prior.encode(edited, components).half())
            scores.append(scorer(edited))
        self.codes = torch.cat(codes)
        self.scores = torch.cat(scores)

    def draw(self, step: int, seed: int) -> np.ndarray:
        return draw_without_replacement(len(self.scores), self.batch_size, step, seed)

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        potential, gradient = self.steering(self.codes[indices])
        energy = (gradient.square() * self.variances).sum(1) / 2
        covariance = (potential - potential.mean()) * self.scores[indices]
        return 100 * (energy - covariance).mean()  # scores are about a tenth in size
