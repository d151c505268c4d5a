"""Checkpoint metadata and loading, without importing Lightning or executing code from the file."""

import copy
import json
import os
import pkgutil
import warnings
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from hermes_pl.errors import InputError
from hermes_pl.proposal.correction.head import Correction
from hermes_pl.proposal.disease_features import DISEASE_FEATURE_COUNT
from hermes_pl.proposal.network import GatedNetwork, ProposalNetwork, unwrap_compiled
from hermes_pl.system.bundled import get_bundled_path

FORMAT_VERSION = 5
"""The checkpoint format. It also covers the input features and the decision basis, on which the weights depend.

Formats 2 and later may hold a correction, 3 and later support the disease features, and 4 and later support the
distance features and the estimator. Format 5 omits personal data from a correction that is not applied, and stores
sampled non-edges for one that is. It also records which graph attributes a custom network reads, and may hold a
subclass's additional weights.
"""

METADATA_KEY = "hermes_pl"
PRETRAINED = get_bundled_path("checkpoints/pretrained.ckpt")


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the checkpoint at `path`, on the CPU. Raises `InputError` if it is missing, corrupt or unsupported."""
    if not Path(path).is_file():
        raise InputError(f"There is no checkpoint at {path}. Give a .ckpt file that training wrote, or 'none'.")
    try:
        with zipfile.ZipFile(path) as archive:
            if corrupt_member := archive.testzip():  # `torch.load` does not verify the checksums.
                raise zipfile.BadZipFile(corrupt_member)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(
            f"{path} is cut short, damaged or not a hermes_pl checkpoint. Copy or train it again."
        ) from error
    validate_metadata(checkpoint, str(path))
    return checkpoint


def validate_metadata(checkpoint: Any, name: str) -> None:
    """Raise `InputError` unless `checkpoint` has metadata in a supported format. `name` identifies it in the error."""
    metadata = checkpoint.get(METADATA_KEY) if isinstance(checkpoint, dict) else None
    if not isinstance(metadata, dict) or not isinstance(metadata.get("format_version"), int):
        raise InputError(f"{name} is not a hermes_pl checkpoint. Give a file that its training wrote.")
    if metadata["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{name} has checkpoint format {metadata['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade hermes_pl."
        )


def build_metadata(network: ProposalNetwork) -> dict[str, Any]:
    """Return the metadata that a checkpoint needs, in addition to the weights, to rebuild `network`."""
    correction = None if network.correction is None else network.correction.to_metadata()
    return {
        "format_version": FORMAT_VERSION,
        "architecture": network.architecture,
        "correction": correction,
        "further_features": network.extra_feature_count,
        "has_estimator": network.estimator is not None,
        "attribute_widths": network.attribute_widths,
    }


def build_optional_heads(network: ProposalNetwork, metadata: dict[str, Any]) -> None:
    """Add, resize or remove the optional submodules of `network` to match `metadata`, before loading the weights."""
    extra_feature_count = metadata.get(
        "further_features", DISEASE_FEATURE_COUNT if metadata.get("reads_disease") else 0
    )
    if not metadata.get("has_estimator"):
        network.estimator = None
    with torch.random.fork_rng(devices=[]):  # Initializing a layer must not advance the global random state.
        if isinstance(network.body, GatedNetwork) and extra_feature_count != network.extra_feature_count:
            network.body.disease = (
                torch.nn.Linear(extra_feature_count, network.embedding_width, bias=False)
                if extra_feature_count
                else None
            )
        network.correction = _restore_correction(network, metadata.get("correction"))


def _restore_correction(network: ProposalNetwork, metadata: dict[str, Any] | None) -> Correction | None:
    """Return the correction for its `metadata`. A resumed run keeps the one that `setup` built from its records."""
    if metadata is None:
        return None
    existing = network.correction
    if existing is not None and "habits" not in metadata and existing.coded_width == metadata["coded_width"]:
        return existing
    return Correction.from_metadata(network.embedding_width, metadata)


def has_personal_data(checkpoint: dict[str, Any]) -> bool:
    """Return whether `checkpoint` holds the labels and the infection times of recorded cases."""
    return "habits" in (checkpoint.get(METADATA_KEY, {}).get("correction") or {})


def build_network(network: Any) -> torch.nn.Module:
    """Return a custom network from a module, a class path, or a dict with `class_path` and optional `init_args`."""
    if isinstance(network, torch.nn.Module):
        return network
    spec = {"class_path": network} if isinstance(network, str) else network
    hint = 'Give a module, or its class as in {"class_path": "torch_geometric.nn.GCN", "init_args": {...}}.'
    if not isinstance(spec, dict) or not {"class_path"} <= spec.keys() <= {"class_path", "init_args"}:
        raise InputError(f"`network` is {network!r}. {hint}")
    try:
        network_class = pkgutil.resolve_name(spec["class_path"])
        if not (isinstance(network_class, type) and issubclass(network_class, torch.nn.Module)):
            raise TypeError("it is not a torch module")
        return network_class(**spec.get("init_args", {}))
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"`network` {spec['class_path']!r} cannot be instantiated: {error}. {hint}") from error


def load_network(checkpoint: Any, custom_network: Any = None) -> ProposalNetwork | None:
    """Return the network of `checkpoint`. Networks loaded from files are cached.

    Args:
        checkpoint: A path, a `ProposalModule`, None for the pretrained network, or "none" to return None.
        custom_network: An argument for `build_network`. Required if the file holds a custom network's weights.
    """
    if isinstance(getattr(checkpoint, "network", None), ProposalNetwork):
        return checkpoint.network
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise InputError(f"checkpoint must be a path, a ProposalModule or 'none', not {type(checkpoint).__name__}.")
    if custom_network is not None and str(checkpoint or "none") == "none":
        raise InputError("`network` needs its weights. Give the `checkpoint` that training with it wrote.")
    if str(checkpoint) == "none":
        return None
    path = Path(checkpoint or PRETRAINED).absolute()
    file_stat = path.stat() if path.is_file() else None
    file_version = file_stat and (file_stat.st_mtime_ns, file_stat.st_size, file_stat.st_ino)
    if not isinstance(custom_network, torch.nn.Module | None):
        custom_network = json.dumps(custom_network, default=str)  # A cache key must be hashable.
    return _load_cached_network(path, file_version, custom_network)


def compute_weights_digest(checkpoint: Any, custom_network: Any = None) -> str | None:
    """Return the weights digest of `load_network(checkpoint, custom_network)`, or None if there is no network.

    The digest is cached only for a file, whose loaded network never changes. A `ProposalModule` may be trained further.
    """
    network = load_network(checkpoint, custom_network)
    if network is None:
        return None
    return _get_cached_digest(network) if isinstance(checkpoint, str | os.PathLike | None) else network.digest()


_get_cached_digest = lru_cache(maxsize=4)(ProposalNetwork.digest)


@lru_cache(maxsize=4)
def _load_cached_network(
    path: Path, file_version: object, custom_network: torch.nn.Module | str | None
) -> ProposalNetwork:
    """Load the network of a checkpoint file, in evaluation mode.

    Args:
        path: The absolute path of the file.
        file_version: Used only in the cache key, so that a modified file is reloaded.
        custom_network: A module, which is copied, or the JSON of an argument for `build_network`.
    """
    checkpoint = read_checkpoint(path)
    metadata = checkpoint[METADATA_KEY]
    if metadata["architecture"] is None and custom_network is None:
        raise InputError(
            f"{path} holds the weights of your own network, and loading never imports code. Name it in `network`."
        )
    if metadata.get("overrides_forward"):
        warnings.warn(
            f"{path} is of a subclass that overrides `forward`. Loading never imports code, so only its `network` is "
            "used. To use all of it, open it with that class's `load_from_checkpoint`, and pass the module.",
            stacklevel=2,
        )
    attribute_widths = metadata.get("attribute_widths", (0, 0))
    with torch.random.fork_rng(devices=[]):
        body = (
            build_network(json.loads(custom_network))
            if isinstance(custom_network, str)
            else copy.deepcopy(custom_network and unwrap_compiled(custom_network))
        )
        network = ProposalNetwork(**metadata["architecture"] or {}, network=body, attribute_widths=attribute_widths)
    build_optional_heads(network, metadata)
    weights = {
        key.removeprefix("network.").replace("_orig_mod.", ""): value  # `torch.compile` inserts `_orig_mod.`.
        for key, value in checkpoint["state_dict"].items()
        if key.startswith("network.")
    }
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"The weights in {path} are not those of this `network`. Give the one it was trained with."
        ) from error
    return network.eval()
