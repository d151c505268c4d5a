"""Lightning plugins that write checkpoint files."""

import io
from typing import Any

import torch
from fsspec.utils import get_protocol
from pytorch_lightning.plugins.io import TorchCheckpointIO

from hermes_pl.proposal.checkpoint import has_personal_data
from hermes_pl.system.atomic import write_atomically

OWNER_ONLY_MODE = 0o600


def write_checkpoint(checkpoint: dict[str, Any], path: Any) -> None:
    """Write a local file atomically. One with data about people is created readable by its owner alone."""
    content = io.BytesIO()  # torch.save would hide a full disk behind an error of its own.
    torch.save(checkpoint, content)
    with write_atomically(path) as temporary_path:
        if has_personal_data(checkpoint):
            temporary_path.touch(OWNER_ONLY_MODE)
        temporary_path.write_bytes(content.getbuffer())


class PrivateCheckpointIO(TorchCheckpointIO):
    """For a user's own `Trainer`: Lightning's default, except for local files with data about people."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if has_personal_data(checkpoint) and get_protocol(str(path)) == "file":
            write_checkpoint(checkpoint, str(path).removeprefix("file://"))
        else:
            super().save_checkpoint(checkpoint, path, storage_options)


class SafeCheckpointIO(TorchCheckpointIO):
    """For `train`: writes every file with `write_checkpoint`, and never unpickles code."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, path)

    def load_checkpoint(self, path: Any, *arguments: Any, **keywords: Any) -> dict[str, Any]:
        """Also loads the bare weights that the ranks of `ddp_spawn` and `ddp_fork` return, so it checks no stamp."""
        return torch.load(path, map_location="cpu", weights_only=True)
