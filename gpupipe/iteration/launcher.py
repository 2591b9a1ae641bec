"""Which rank this process is."""

import os
import sys


def detect_rank() -> tuple[int, int]:
    """(rank, world size). A framework that the program has not imported cannot have been initialised."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    jax = sys.modules.get("jax")
    if jax is not None and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    rank, size = os.environ.get("RANK", "").strip(), os.environ.get("WORLD_SIZE", "").strip()
    if not rank and size in ("", "1"):
        return 0, 1
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise ValueError(
            f"shard_for_rank: RANK={rank!r} and WORLD_SIZE={size!r} do not name one rank of several; build the "
            "dataset after the process group is initialised, or pass rank and world_size"
        )
    return int(rank), int(size)
