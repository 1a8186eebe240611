"""The one training loop. It uses DDP when a process group exists, and needs no Ray."""

import copy
import io
import math
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader

from lesion.errors import SettingsError
from lesion.inference.side import MetadataLayout
from lesion.models.network import Network, Tensors
from lesion.recipes.schema import Training
from lesion.system.arrays import spans
from lesion.training.augmentation import NOISE_WIDTH, augment, blend, mix_up, withheld_metadata
from lesion.training.depthwise import FastDepthwise, has_depthwise
from lesion.training.examples import Examples, as_network_inputs, epoch_batches
from lesion.training.optimisers import create_optimiser, learning_rate, set_learning_rate

# Takes the share that is done as `progress`, with an epoch's number and scores if one has ended; and any checkpoint.
Report = Callable[[dict[str, float], bytes | None], None]
_TRAINING_PER_CHECKPOINT = 20  # times as long as the last checkpoint took


def losses(outputs: Tensors, batch: Tensors, iou_weight: float) -> Tensor:
    """A loss an image: cross-entropy of its label, plus binary cross-entropy of its mask where it has one."""
    parts = []
    if "logits" in outputs:
        # Logit adjustment: with the prior added here, the network's own logits are those of equal priors.
        logits = outputs["logits"].float() + batch.get("log_prior", 0.0)
        targets = functional.one_hot(batch["label"], logits.shape[1]).float()
        if "weight" in batch and "log_prior" not in batch:
            targets *= batch["weight"][:, None]
        targets = blend(targets, batch["shares"]) if "shares" in batch else targets
        parts.append(functional.cross_entropy(logits, targets, reduction="none"))
    if "mask_logits" in outputs:
        logits, truth = outputs["mask_logits"].float().flatten(1), batch["true_mask"].flatten(1) / 255
        loss = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none").mean(dim=1)
        if iou_weight:
            found = logits.sigmoid()
            shared = (found * truth).sum(dim=1)
            loss = loss + iou_weight * (1 - (shared + 1) / ((found + truth).sum(dim=1) - shared + 1))
        parts.append(loss * batch["has_mask"])
    return torch.stack(parts).sum(dim=0)


def native_precision(gpu: bool) -> str:
    """The name of the fastest dtype that this hardware trains in."""
    if gpu:
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    # The second also heeds ONEDNN_MAX_CPU_ISA.
    native = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return "bfloat16" if native else "float32"


def plateaus(validation_losses: list[float], patience: int) -> tuple[int, int]:
    """How many plateaus there have been, and how many epochs have passed since the best."""
    best, count, waited = math.inf, 0, 0
    for loss in validation_losses:
        best, waited = (loss, 0) if loss < best else (best, waited + 1)
        count += waited > 0 and waited % patience == 0
    return count, waited


@dataclass
class Record:
    """What the loop has seen so far. It is part of the checkpoint."""

    history: list[dict[str, float]] = field(default_factory=list)
    best_weights: dict[str, Tensor] | None = None
    steps: int = 0  # that the unfinished epoch has taken
    ranks: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # each one's totals and random state after them


class Loop:
    def __init__(
        self,
        network: Network,
        settings: Training,
        seed: int,
        device: torch.device,
        loaders: int = 0,
        metadata: MetadataLayout | None = None,
        precision: str | None = None,
        recompute: bool = False,
    ) -> None:
        """`loaders` are processes that read ahead. `recompute` trades time for memory, and changes no update."""
        self.settings, self.seed, self.device, self.loaders = settings, seed, device, loaders
        self.rank, self.workers = (
            (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
        )
        if self.workers > 1 and device.type == "cuda":
            network = convert_sync_batchnorm(network)  # torch's own would drop the activation in timm's norm layers.
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.metadata, self.recompute = metadata, recompute
        if recompute:
            network.recompute_activations()
        self.optimiser = create_optimiser(self.network, settings)
        self.dtype = getattr(torch, precision or native_precision(device.type == "cuda"))
        self.random = torch.cuda if device.type == "cuda" else torch  # whose generator dropout draws from
        slow_kernels = device.type == "cpu" and has_depthwise(network)
        self.kernels = FastDepthwise if slow_kernels and not (settings.compile or recompute) else nullcontext
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.average = None
        if decay := settings.weight_averaging:
            self.average = AveragedModel(self.network, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True)
        self.record = Record()

    @property
    def result(self) -> Any:
        return self.average.module if self.average else self.network

    def run(
        self,
        training: Examples,
        validation: Examples | None = None,
        report: Report | None = None,
        seconds: float = 5,
        checkpoint: bytes | None = None,
    ) -> Network:
        """Every rank calls `report` after each epoch, and about every `seconds` within one.

        Checkpoints come as often, unless they would then take more than a twentieth of the time.
        """
        settings, epochs = self.settings, self.settings.frozen_epochs + self.settings.epochs
        if checkpoint:
            self._restore(checkpoint)
        self.report, self.seconds = report, seconds
        self.report_due = self.checkpoint_due = time.monotonic() + (seconds if report else math.inf)
        runner, history = None, self.record.history
        for epoch in range(len(history), epochs):
            # Fine-tuning starts afresh: the frozen epochs' plateaus neither cut its rate nor use up its patience.
            phase = history[settings.frozen_epochs :] if epoch >= settings.frozen_epochs else history
            cuts, waited = plateaus([e["validation_loss"] for e in phase if validation], settings.plateau_patience)
            last_phase = epoch >= settings.frozen_epochs or not settings.epochs
            if last_phase and waited >= (settings.early_stopping or math.inf):
                break
            if runner is None or epoch == settings.frozen_epochs:
                runner = None  # The old wrapper's gradient hooks must go first.
                runner = self._runner(epoch)
            entry = self._epoch(runner, training, epoch, epochs, cuts)
            history.append(entry | (self._validate(validation) if validation else {}))
            self._report({"progress": (epoch + 1) / epochs, "epoch": epoch + 1} | history[-1])
        if self.record.best_weights:
            self.result.load_state_dict(self.record.best_weights)
        return self.result

    def _runner(self, epoch: int) -> Any:
        self.network.requires_grad_(True)
        for part in self.network.frozen_parts(epoch < self.settings.frozen_epochs):
            part.requires_grad_(False)
        runner = self.network
        if self.workers > 1:
            runner = nn.parallel.DistributedDataParallel(runner, find_unused_parameters=True)
        return torch.compile(runner) if self.settings.compile else runner

    def _epoch(self, runner: Any, examples: Examples, epoch: int, epochs: int, cuts: int) -> dict[str, float]:
        self.network.train()
        for part in self.network.frozen_parts(epoch < self.settings.frozen_epochs):
            part.eval()
        # Each epoch has its own seed, so a resumed run is the run that it would have been.
        random = np.random.default_rng([self.seed, epoch])
        torch.manual_seed(int(random.integers(2**31)) + self.rank)
        batches = epoch_batches(examples.rows, self.settings, random, self.workers)
        noise = torch.from_numpy(random.uniform(-1, 1, (*batches.shape, 1 + NOISE_WIDTH)).astype(np.float32))
        withheld = withheld_metadata(self.metadata, self.settings.metadata_dropout, noise[..., 0].abs(), random)
        shares = random.beta(alpha, alpha, batches.shape) if (alpha := self.settings.mixup) else None
        mine, record = slice(self.rank, None, self.workers), self.record
        loaded, self.totals = self._load(examples, list(batches[record.steps :, mine])), torch.zeros(5)
        if record.steps:
            self.totals, state = record.ranks[self.rank]
            self.random.set_rng_state(state)
        self.totals = self.totals.to(self.device)
        for step, batch in enumerate(loaded, start=record.steps):
            progress = (epoch + (step + 0.5) / len(batches)) / epochs
            rate = learning_rate(self.settings, progress, cuts)
            set_learning_rate(self.optimiser, rate)
            batch = self._perturb(batch, noise[step, mine, 1:], withheld[step, mine])
            if shares is not None:  # A case keeps the larger share, so that it is still scored by its own label.
                batch = mix_up(batch, 0.5 + (torch.from_numpy(shares[step, mine]).float().to(self.device) - 0.5).abs())
            self.totals += self._step(runner, batch)
            record.steps = (step + 1) % len(batches)
            # Ranks that agree on the time wait for each other, so they seldom ask.
            if record.steps and (self.workers == 1 or step % 10 == 0) and self._reached(self.report_due):
                self._report({"progress": progress})
        return {"learning_rate": rate} | self._summarise(self.totals, examples, "")

    def _perturb(self, batch: Tensors, noise: Tensor, withheld: Tensor) -> Tensors:
        batch = augment(batch, self.settings.augmentation, noise.to(self.device))
        if "metadata" in batch and self.metadata:
            absent = torch.from_numpy(self.metadata.absent).to(self.device)
            batch["metadata"] = torch.where(withheld.to(self.device), absent, batch["metadata"])
        return batch

    def _step(self, runner: Any, batch: Tensors) -> Tensor:
        loss, totals = self._forward(runner, batch)
        # Recomputing would count this batch twice in batch norm's statistics.
        statistics = [(values, values.clone()) for values in self.network.buffers()] if self.recompute else []
        self.scaler.scale(loss).backward()
        for values, once in statistics:
            values.copy_(once)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        if self.average:
            self.average.update_parameters(self.network)
        return totals

    def _forward(self, runner: Any, batch: Tensors) -> tuple[Tensor, Tensor]:
        """The mean loss, and running totals: of the loss, right labels, images, masks' IoU, and masks."""
        for name in batch.keys() & {"pixels", "tokens"}:
            batch[name] = batch[name].contiguous(memory_format=torch.channels_last)
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32), self.kernels():
            outputs = runner(batch)
        loss = losses(outputs, batch, self.settings.iou_weight)
        right = overlap = masks = torch.zeros_like(loss)
        if "logits" in outputs:
            right = right + (outputs["logits"].argmax(dim=1) == batch["label"]) * batch.get("weight", 1.0)
        if "mask_logits" in outputs:
            found, truth = outputs["mask_logits"].flatten(1) > 0, batch["true_mask"].flatten(1) > 127
            masks = batch["has_mask"]
            overlap = masks * (found & truth).sum(dim=1) / (found | truth).sum(dim=1).clamp(min=1)
        return loss.mean(), torch.stack([loss.detach(), right, torch.ones_like(loss), overlap, masks]).sum(dim=1)

    def _summarise(self, totals: Tensor, examples: Examples, prefix: str) -> dict[str, float]:
        if self.workers > 1:
            distributed.all_reduce(totals)
        loss, right, images, overlap, masks = totals.tolist()
        if not math.isfinite(loss):
            raise SettingsError("The loss is no longer finite. Lower training.learning_rate.")
        recall = {f"{prefix}balanced_accuracy": right / images} if "label" in examples.columns else {}
        return {f"{prefix}loss": loss / images} | recall | ({f"{prefix}iou": overlap / masks} if masks else {})

    @torch.no_grad()
    def _validate(self, examples: Examples) -> dict[str, float]:
        positions = np.arange(len(examples.rows))[self.rank :: self.workers]
        totals, network = torch.zeros(5, device=self.device), self.result.eval()
        for batch in self._load(examples, [positions[s] for s in spans(len(positions), self.settings.batch_size)]):
            totals += self._forward(network, batch)[1]
        entry = self._summarise(totals, examples, "validation_")
        best = all(entry["validation_loss"] < earlier["validation_loss"] for earlier in self.record.history)
        if best and self.settings.early_stopping:
            self.record.best_weights = copy.deepcopy(network.state_dict())
        return entry

    def _load(self, examples: Any, batches: list[np.ndarray]) -> Iterable[Tensors]:
        pinned = self.device.type == "cuda"
        loader = DataLoader(examples, None, sampler=batches, num_workers=self.loaders, pin_memory=pinned)
        return (as_network_inputs(batch, self.device) for batch in loader)

    def _parts(self) -> dict[str, Any]:
        parts = {"network": self.network, "optimiser": self.optimiser, "scaler": self.scaler, "average": self.average}
        return {name: part for name, part in parts.items() if part is not None}

    def _from_each_rank(self, value: Any) -> list[Any]:
        values = [value] * self.workers
        if self.workers > 1:
            distributed.all_gather_object(values, value)
        return values

    def _reached(self, moment: float) -> bool:
        return self._from_each_rank(time.monotonic() >= moment)[0]

    def _report(self, metrics: dict[str, float]) -> None:
        if not self.report:
            return
        started, saves, content = time.monotonic(), self._reached(self.checkpoint_due), io.BytesIO()
        if saves:
            self.record.ranks = self._from_each_rank((self.totals.cpu(), self.random.get_rng_state()))
        if saves and self.rank == 0:
            torch.save({name: part.state_dict() for name, part in self._parts().items()} | vars(self.record), content)
        self.report(metrics, content.getvalue() or None)
        now = time.monotonic()
        self.report_due = now + self.seconds
        if saves:  # With `seconds` at 0, every step is kept, whatever that costs.
            self.checkpoint_due = now + (self.seconds and max(self.seconds, _TRAINING_PER_CHECKPOINT * (now - started)))

    def _restore(self, checkpoint: bytes) -> None:
        saved = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
        for name, part in self._parts().items():
            part.load_state_dict(saved.pop(name))
        self.record = Record(**saved)
