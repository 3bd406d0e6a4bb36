"""Reading and writing `state.pt`, the checkpoint from which a training run resumes."""

import io
import json
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vchub.errors import VchubError
from vchub.nn.checkpoints import migrate_format_1_keys
from vchub.utils.files import write_bytes

STATE_FILENAME = "state.pt"
STATE_FORMAT = 2  # Format 1 differs only in its tensor keys: see `vchub.nn.checkpoints`.
DAMAGED_STATE_ERRORS = (
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    pickle.UnpicklingError,
)


@dataclass(frozen=True)
class TrainingState:
    """The contents of `state.pt`.

    Attributes:
        run_config: The system, seed, settings and input names, which must match to resume.
        input_digests: A digest of each input's contents. Release 0.4.1 stored none.
        history: The fields of the trainer's `TrainingHistory`.
        objective_tensors: The objective's state dict, with the keys of its own format.
        optimizer_states: The state dict of each optimizer.
        format_version: From 1 to `STATE_FORMAT`.
    """

    run_config: dict[str, Any]
    input_digests: dict[str, str] | None
    history: dict[str, Any]
    objective_tensors: dict[str, Tensor]
    optimizer_states: list[dict[str, Any]]
    format_version: int = STATE_FORMAT

    def load_into(self, objective: nn.Module, optimizers: list[torch.optim.Optimizer]) -> None:
        """Restore `objective` and its `optimizers`, migrating the keys of an older format."""
        if self.format_version == 1:
            objective.load_state_dict(migrate_format_1_keys(objective, self.objective_tensors))
        else:
            objective.load_state_dict(self.objective_tensors)
        for optimizer, optimizer_state in zip(optimizers, self.optimizer_states, strict=True):
            optimizer.load_state_dict(optimizer_state)


def write_training_state(path: Path, state: TrainingState) -> None:
    """Write `state` atomically."""
    stored = {
        "format": state.format_version,
        "recipe": json.dumps(state.run_config),
        "input_digests": state.input_digests,
        "history": state.history,
        "objective": state.objective_tensors,
        "optimisers": state.optimizer_states,
    }
    buffer = io.BytesIO()  # Given a path, `torch.save` reports a full disk as a RuntimeError.
    torch.save(stored, buffer)
    write_bytes(path, buffer.getvalue())


def read_training_state(path: Path, device: torch.device) -> TrainingState:
    """Read a training state, with its tensors on `device`.

    Raises:
        VchubError: The file is damaged, or has a newer format.
    """
    try:
        stored = torch.load(path, device, weights_only=True)
        if stored["format"] > STATE_FORMAT:
            raise VchubError(
                f"Cannot use {path}: it has format {stored['format']}, and this release of vchub "
                f"reads formats up to {STATE_FORMAT}. Upgrade vchub."
            )
        return TrainingState(
            run_config=dict(json.loads(stored["recipe"])),
            input_digests=stored.get("input_digests"),
            history=stored["history"],
            objective_tensors=stored["objective"],
            optimizer_states=stored["optimisers"],
            format_version=stored["format"],
        )
    except DAMAGED_STATE_ERRORS as error:
        raise VchubError(f"Cannot use {path}: it is damaged.") from error
