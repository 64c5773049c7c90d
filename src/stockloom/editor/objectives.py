"""What each part of the editor is trained to do."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from stockloom.editor.denoising import nearest_step_count, noise_levels, predict_noise
from stockloom.editor.pipeline import Edit, FactorEditPipeline
from stockloom.editor.steering import LabelSteering
from stockloom.editor.student import MAX_GUIDANCE, OnePassEditor
from stockloom.factors.windows import Batch, SampleObjective, Samples
from stockloom.layers import fast_noise
from stockloom.progress import progress
from stockloom.training import Objective, compute_dtype, draw_without_replacement


class Denoising(SampleObjective):
    """Equation 8, on levels up to the highest trained one (§3.2), with conditions dropped at random."""

    def __init__(self, editor: FactorEditPipeline, samples: Samples, batch_size: int, condition_dropout: float) -> None:
        super().__init__(samples, batch_size)
        self.editor, self.transformer, self.condition_dropout = editor, editor.transformer, condition_dropout
        self.sigmas = noise_levels(editor.scheduler)[: self.transformer.config.trained_steps].to(editor.device)

    def noised(self, batch: Batch) -> tuple[torch.Tensor, ...]:
        """The noise, the noisy sample, and each window's timestep and σ."""
        windows = self.editor.with_label_factor(batch.windows, batch.labels)
        timestep = torch.randint(len(self.sigmas), batch.labels.shape, device=windows.device)
        noise, sigma = fast_noise(windows), self.sigmas[timestep]
        sample = windows.addcmul(sigma[:, None, None], noise) * (1 + sigma.square()).rsqrt()[:, None, None]
        return noise, sample, timestep, sigma

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        batch = self.samples.batch(indices)
        noise, sample, timestep, sigma = self.noised(batch)
        # Each condition is also dropped alone, so that a window with no label or an unseen sector is nothing new.
        both, label, sector = torch.rand(3, len(indices), device=indices.device) < self.condition_dropout
        labels, sectors = batch.labels.masked_fill(both | label, torch.nan), batch.groups[:, 0] * ~(both | sector)
        predicted = predict_noise(self.transformer, self.editor.prior, sample, timestep, sigma, labels, sectors)
        return nn.functional.mse_loss(predicted, noise)

    @torch.no_grad()
    def evaluate(self, samples: Samples, limit: int = 4096) -> dict[str, float]:
        """The loss of the editor, and of the Gaussian prior alone as its control."""
        errors = []
        for batch in samples.batches(512, self.editor.device, limit):
            noise, sample, timestep, sigma = self.noised(batch)
            own = predict_noise(
                self.transformer, self.editor.prior, sample, timestep, sigma, batch.labels, batch.groups[:, 0]
            )
            noisy = sample * (1 + sigma.square()).sqrt()[:, None, None]
            both = torch.stack([own, self.editor.prior.noise_estimate(noisy, sigma, batch.labels)])
            errors.append((both - noise).square().mean((2, 3)))
        return dict(zip(("editor", "prior"), torch.cat(errors, 1).mean(1).tolist(), strict=True))


class Distillation(Objective):
    """The student against stored edits of the teacher: half at the editor's defaults, half over all its settings."""

    @torch.no_grad()
    def __init__(
        self, editor: FactorEditPipeline, student: OnePassEditor, samples: Samples, count: int, batch_size: int
    ) -> None:
        super().__init__()
        self.editor, self.student, self.batch_size = editor, student, batch_size
        usual, config, components = editor.plan(), editor.transformer.config, student.config.components
        size = 256 if editor.device.type == "cpu" else 2048
        chosen = torch.randperm(len(samples))[:count].to(editor.device)
        examples = []
        with progress("Editing with the teacher", len(chosen)) as advance:
            for index, indices in enumerate(chosen.split(size)):
                plan = usual if index % 2 == 0 else self._random_plan(usual, config.trained_steps, index // 2)
                batch = samples.batch(indices)
                windows, sectors = editor.with_label_factor(batch.windows, batch.labels), batch.groups[:, 0]
                sigma = float(noise_levels(editor.scheduler)[plan.edit_step - 1])
                noisy = windows + sigma * torch.randn_like(windows)
                edited = editor.denoise(noisy / (1 + sigma**2) ** 0.5, batch.labels, sectors, plan)
                noisy_code, target = (editor.prior.encode(part, components) for part in (noisy, edited))
                settings = (torch.full_like(batch.labels, value) for value in (sigma, plan.guidance_scale))
                conditions = batch.labels * config.label_condition, sectors * config.sector_condition
                examples.append((target, noisy_code, *settings, *conditions))
                advance(len(indices))
        self.examples = [torch.cat(column) for column in zip(*examples, strict=True)]

    def _random_plan(self, usual: Edit, highest: int, index: int) -> Edit:
        step = max(highest * (1 + index % 6) // 6 // 10 * 10, 1)
        steps = nearest_step_count(step, self.editor.config.defaults["num_inference_steps"])
        guidance = float(MAX_GUIDANCE * torch.rand(())) if index % 5 < 2 else usual.guidance_scale
        return replace(usual, edit_step=step, guidance_scale=guidance, num_inference_steps=steps)

    def draw(self, step: int, seed: int) -> np.ndarray:
        return draw_without_replacement(len(self.examples[0]), self.batch_size, step, seed)

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        target, noisy, sigma, *conditions = (column[indices] for column in self.examples)
        errors = self.student(self.editor.prior, noisy, sigma, *conditions) - target
        return (errors / (sigma[:, None] * self.editor.prior.kept(sigma, errors.shape[1]))).square().mean()


class Scoring(SampleObjective):
    """The scorer f of `steering`: the label from the window."""

    def __init__(self, scorer: nn.Module, samples: Samples, batch_size: int) -> None:
        super().__init__(samples, batch_size)
        self.scorer = scorer

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        batch = self.samples.batch(indices, compute_dtype(indices.device))
        return nn.functional.mse_loss(self.scorer(batch.windows)[:, 0].float(), batch.labels)


class Transport(SampleObjective):
    """The potential φ of `steering`, on the very edits that it will move."""

    def __init__(
        self, editor: FactorEditPipeline, steering: LabelSteering, scorer: nn.Module, samples: Samples, batch_size: int
    ) -> None:
        super().__init__(samples, batch_size)
        self.editor, self.steering, self.scorer, self.plan = (
            editor,
            steering,
            scorer.requires_grad_(False),
            editor.plan(),
        )
        self.sigma = noise_levels(editor.scheduler)[[self.plan.edit_step - 1]].to(editor.device)

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        batch, prior = self.samples.batch(indices, compute_dtype(indices.device)), self.editor.prior
        with torch.no_grad():
            edited = self.editor.edit(batch.windows, batch.labels, batch.groups[:, 0], self.plan, self.sigma).windows
            scores, code = self.scorer(edited)[:, 0].float(), prior.encode(edited, self.steering.config.components)
        potential, gradient = self.steering(code)
        energy = (gradient.square() * prior.variances[: code.shape[1]]).sum(1) / 2
        return 100 * (energy - (potential - potential.mean()) * scores).mean()  # scores are about a tenth in size
