"""The lasting, registered buffers from which this rank's gradients are sent.

Servers on the same host read them in place, and an RDMA device needs no copy and no new
registration. The script never gets a view of one, so each can be overwritten in the next step.
"""

import weakref
from collections.abc import Sequence

import torch

from .._job import Job

_ALIGNMENT = 64  # bytes: a cache line
_BUFFER_BYTES = 1 << 30  # a buffer is closed once it has this many


def _padded(value: torch.Tensor) -> int:
    return -(-value.nbytes // _ALIGNMENT) * _ALIGNMENT


def _unregister(job: Job, buffers: list[torch.Tensor]) -> None:
    while buffers and not job.closed:
        job.unregister(buffers.pop())


class FlatBuffers:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._on_devices: list[torch.Tensor] = []  # the job holds these until they are unregistered
        weakref.finalize(self, _unregister, job, self._on_devices).atexit = False

    def slots(self, values: Sequence[torch.Tensor]) -> dict[torch.Tensor, torch.Tensor]:
        """For each value, a contiguous tensor like it in a new buffer on its device."""
        slots: dict[torch.Tensor, torch.Tensor] = {}
        for device in {value.device for value in values}:
            batch, size = [], 0
            for value in values:
                if value.device == device:
                    batch.append(value)
                    size += _padded(value)
                if size >= _BUFFER_BYTES:
                    slots |= self._carve(batch, device)
                    batch, size = [], 0
            if batch:
                slots |= self._carve(batch, device)
        return slots

    def _carve(
        self, values: list[torch.Tensor], device: torch.device
    ) -> dict[torch.Tensor, torch.Tensor]:
        sizes = [_padded(value) for value in values]
        buffer = self._allocate(max(sum(sizes), _ALIGNMENT), device)
        pieces = buffer[: sum(sizes)].split_with_sizes(sizes)
        return {
            value: piece[: value.nbytes].view(value.dtype).view(value.shape)
            for value, piece in zip(values, pieces, strict=True)
        }

    def _allocate(self, size: int, device: torch.device) -> torch.Tensor:
        if device.type == "cpu":
            return torch.frombuffer(self._job._client.alloc(size), dtype=torch.uint8)
        buffer = torch.empty(size, dtype=torch.uint8, device=device)
        self._job.register(buffer)
        self._on_devices.append(buffer)
        return buffer
