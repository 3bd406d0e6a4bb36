"""The training loop of every system: resumable, on a CPU or on any number of GPUs."""

import csv
import io
import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.utils import send_to_device
from tqdm import tqdm

from vchub.errors import VchubError
from vchub.models.training_state import (
    STATE_FILENAME,
    TrainingState,
    read_training_state,
    write_training_state,
)
from vchub.models.weights import save_weights
from vchub.training.dataset import BatchDataset, get_worker_count
from vchub.training.feature_cache import CachedSpeaker
from vchub.training.objective import Objective
from vchub.utils.files import write_bytes

LOG_FILENAME = "log.csv"
CHECKPOINT_STEPS = 250
VALIDATION_BATCHES = 6
WARMUP_STEPS = 60
DECAY_FRACTION = 0.6
FINAL_LEARNING_RATE_SCALE = 0.01
MAX_GRADIENT_NORM = 1.0
# The other processes wait at a barrier while the first one fills the feature cache.
PROCESS_GROUP_TIMEOUT = timedelta(days=2)

logger = logging.getLogger(__name__)


@dataclass
class TrainingHistory:
    """A run's progress. The field names are stored in `state.pt`.

    Attributes:
        step: The number of completed steps.
        seconds: The training time up to the latest checkpoint.
        rows: For each checkpoint, its step, the mean training losses and the validation loss.
    """

    step: int = 0
    seconds: float = 0.0
    rows: list[dict[str, float]] = field(default_factory=list)


def create_accelerator(device: torch.device) -> Accelerator:
    """Create the `Accelerator` for `device`, or for this process's GPU in a distributed launch."""
    # A discriminator's parameters are unused until the adversarial loss starts.
    ddp_kwargs = DistributedDataParallelKwargs(find_unused_parameters=True)
    timeout_kwargs = InitProcessGroupKwargs(timeout=PROCESS_GROUP_TIMEOUT)
    if device.type == "cuda" and "LOCAL_RANK" not in os.environ:
        torch.cuda.set_device(device)
    return Accelerator(cpu=device.type == "cpu", kwargs_handlers=[ddp_kwargs, timeout_kwargs])


def get_learning_rate_scale(step: int, total_steps: int) -> float:
    """Return the factor of a warmup-stable-decay schedule, with linear warmup and decay."""
    warmup_scale = (step + 1) / WARMUP_STEPS
    decay_scale = (1 - step / total_steps) / DECAY_FRACTION + FINAL_LEARNING_RATE_SCALE
    return min(warmup_scale, 1, decay_scale)


class Trainer:
    """Trains an objective, resuming from the checkpoint in `output_directory` if there is one.

    Args:
        objective: Moved to the accelerator's device.
        run_config: The `system`, the `seed`, the settings and the names of the inputs.
        input_digests: A digest of each input's contents.
        output_directory: Receives `state.pt`, `log.csv` and the weights at each checkpoint.
        accelerator: From `create_accelerator`.

    Raises:
        VchubError: The checkpoint is damaged, or has another `run_config` or `input_digests`.
    """

    def __init__(
        self,
        objective: Objective[Any],
        run_config: dict[str, Any],
        input_digests: dict[str, str],
        output_directory: Path,
        accelerator: Accelerator,
    ) -> None:
        self.objective = objective.to(accelerator.device)
        self.run_config = run_config
        self.input_digests = input_digests
        self.output_directory = output_directory
        self.accelerator = accelerator
        self.total_steps: int = objective.config.steps
        self.optimizers = objective.create_optimizers()
        self.peak_learning_rates = [group["lr"] for group in self._get_parameter_groups()]
        self.state_path = output_directory / STATE_FILENAME
        self.history = self._resume() if self.state_path.exists() else TrainingHistory()

    def fit(
        self,
        training_speakers: Sequence[CachedSpeaker],
        validation_speakers: Sequence[CachedSpeaker],
    ) -> TrainingHistory:
        """Run the remaining steps, with a checkpoint every `CHECKPOINT_STEPS` and at the end.

        Raises:
            VchubError: The loss is not finite.
        """
        history = self.history
        model = self.accelerator.prepare(self.objective)
        recent_losses: dict[str, list[float]] = defaultdict(list)
        interval_start_time = time.perf_counter()
        with tqdm(
            desc="Training",
            total=self.total_steps,
            initial=history.step,
            unit="step",
            mininterval=2,
            disable=not self.accelerator.is_main_process,
        ) as progress_bar:
            for batch in self._iterate_batches(training_speakers):
                for name, loss in self._run_step(model, batch).items():
                    recent_losses[name].append(loss)
                history.step += 1
                progress_bar.update()
                is_last_step = history.step == self.total_steps
                if history.step % CHECKPOINT_STEPS == 0 or is_last_step:
                    losses = {
                        name: float(np.mean(values)) for name, values in recent_losses.items()
                    }
                    losses["validation"] = self._validate(validation_speakers)
                    progress_bar.set_postfix(losses)
                    history.rows.append({"step": history.step, **losses})
                    history.seconds += time.perf_counter() - interval_start_time
                    recent_losses.clear()
                    interval_start_time = time.perf_counter()
                    if not is_last_step:
                        self._save_checkpoint()
        self._save_checkpoint()
        return history

    def _get_parameter_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def _iterate_batches(self, speakers: Sequence[CachedSpeaker]) -> Iterator[Any]:
        """Yield the batch of each remaining step, on the training device."""
        dataset = BatchDataset(
            self.objective, speakers, self.run_config["seed"], self.accelerator.process_index
        )
        steps = range(self.history.step, self.total_steps)
        worker_count = get_worker_count(self.objective, self.accelerator)
        for batch in dataset.iterate_batches(steps, worker_count):
            yield send_to_device(batch, self.accelerator.device)

    def _run_step(self, model: torch.nn.Module, batch: Any) -> dict[str, float]:
        step = self.history.step
        losses = model(batch, step / self.total_steps)
        total_loss = torch.stack(list(losses.values())).sum()
        if not total_loss.isfinite():
            raise VchubError(
                f"Training diverged at step {step}; start again with a lower learning_rate."
            )
        self.accelerator.backward(total_loss)
        network_parameters = self.objective.network.parameters()
        torch.nn.utils.clip_grad_norm_(network_parameters, MAX_GRADIENT_NORM, foreach=True)
        scale = get_learning_rate_scale(step, self.total_steps)
        for group, peak in zip(self._get_parameter_groups(), self.peak_learning_rates, strict=True):
            group["lr"] = peak * scale
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return {name: loss.item() for name, loss in losses.items()}

    @torch.no_grad()
    def _validate(self, speakers: Sequence[CachedSpeaker]) -> float:
        """Return the mean total loss on the same `VALIDATION_BATCHES` batches each time."""
        self.objective.eval()
        dataset = BatchDataset(self.objective, speakers, self.run_config["seed"])
        losses: list[float] = []
        for index in range(VALIDATION_BATCHES):
            batch = send_to_device(dataset[index], self.accelerator.device)
            losses += [loss.item() for loss in self.objective(batch, 0.0).values()]
        self.objective.train()
        return sum(losses) / VALIDATION_BATCHES

    def _save_checkpoint(self) -> None:
        if not self.accelerator.is_main_process:
            return
        state = TrainingState(
            run_config=self.run_config,
            input_digests=self.input_digests,
            history=asdict(self.history),
            objective_tensors=self.objective.state_dict(),
            optimizer_states=[optimizer.state_dict() for optimizer in self.optimizers],
        )
        # The state is written first, because resuming regenerates the other files from it.
        write_training_state(self.state_path, state)
        write_bytes(self.output_directory / LOG_FILENAME, _format_log(self.history).encode())
        save_weights(
            self.output_directory,
            self.run_config["system"],
            self.objective.network,
            self.objective.model_config,
            {name: self.run_config[name] for name in self.objective.inference_setting_names},
        )
        logger.debug("Saved step %d in %s", self.history.step, self.output_directory)

    def _resume(self) -> TrainingHistory:
        state = read_training_state(self.state_path, self.accelerator.device)
        self._check_inputs_unchanged(state.input_digests or {})
        self._check_config_unchanged(state.run_config)
        if state.input_digests is None:
            logger.warning(
                "%s has no digests of its inputs, so only their names and the sizes of the clips "
                "in data were compared. If you edited an input, choose another output directory.",
                self.state_path,
            )
        state.load_into(self.objective, self.optimizers)
        history = TrainingHistory(**state.history)
        logger.info("Resuming at step %d of %d", history.step, self.total_steps)
        return history

    def _check_inputs_unchanged(self, saved_digests: dict[str, str]) -> None:
        # An input that only one of the runs has is reported by `_check_config_unchanged`.
        changed_inputs = [
            name
            for name, digest in self.input_digests.items()
            if saved_digests.get(name, digest) != digest
        ]
        if changed_inputs:
            raise VchubError(
                f"Cannot resume in {self.output_directory}: the contents of "
                f"{', '.join(changed_inputs)} changed after that run started. Restore them, or "
                "choose another output directory."
            )

    def _check_config_unchanged(self, saved_config: dict[str, Any]) -> None:
        differences = []
        for name, value in self.run_config.items():
            # A numeric setting that was added after the run started was 0 in that run.
            saved_value = saved_config.get(name, 0 if isinstance(value, int | float) else None)
            if saved_value != value:
                differences.append(f"{name} {saved_value}")
        if differences:
            raise VchubError(
                f"Cannot resume in {self.output_directory}: that run has {', '.join(differences)}. "
                "Repeat its command, or choose another output directory."
            )


def _format_log(history: TrainingHistory) -> str:
    """Format the history as CSV. A loss that starts late has empty cells in the earlier rows."""
    columns = list(dict.fromkeys(name for row in history.rows for name in row))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    for row in history.rows:
        writer.writerow({name: round(value, 4) for name, value in row.items()})
    return text.getvalue()
