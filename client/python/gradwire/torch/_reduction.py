"""Staging an optimizer's gradients on the servers, which average them.

In one reduction every tensor of the optimizer is staged once, with a gradient or without, and is
then applied or discarded. A rank stages all of them before it waits for any, so ranks that use
different parameters never wait for each other in a circle.
"""

from contextlib import suppress

from .._error import Error
from .._job import Job
from .._native import Request
from ._flat import FlatBuffers
from ._gradient import Gradient
from ._requests import drain, wait_all


class Reduction:
    def __init__(self, job: Job) -> None:
        self.gradients: list[Gradient] = []
        self.syncing = True  # false under no_sync()
        self.weight = 1.0
        self.begun = self.complete = False
        self._buffers = FlatBuffers(job)
        self.discards: list[Request] = []  # which nobody has waited for yet

    @property
    def trains(self) -> bool:
        return any(gradient.value.requires_grad for gradient in self.gradients)

    def send(self, gradient: Gradient) -> None:
        if gradient.slot is None and gradient.value.grad is not None:
            self._give_slots(gradient)
        self.begun = True
        gradient.send(self.weight)

    def _give_slots(self, first: Gradient) -> None:
        """Allocates send buffers for `first` and for each trainable parameter that has none."""
        lacking = [
            gradient
            for gradient in self.gradients
            if gradient is first or (gradient.slot is None and gradient.value.requires_grad)
        ]
        slots = self._buffers.slots([gradient.value for gradient in lacking])
        for gradient in lacking:
            gradient.slot = slots[gradient.value]

    def send_rest(self) -> None:
        """Stages every gradient that the backward pass has not sent.

        It starts over if a gradient has grown since it left, as under reentrant checkpointing.
        """
        if not all(gradient.is_as_sent for gradient in self.gradients if gradient.sent):
            self.reopen()
        for gradient in self.gradients:
            if not gradient.sent:
                self.send(gradient)
        self.complete = True

    def deliver(self) -> None:
        for gradient in self.gradients:
            gradient.deliver()

    def settle(self) -> None:
        """Waits until the servers hold every mean."""
        drain(self.discards)
        for gradient in self.gradients:
            if gradient.mean:
                gradient.mean.settle()
            gradient.show_if_used()

    def close(self) -> None:
        """Ends the reduction, once every gradient has been applied or discarded."""
        for gradient in self.gradients:
            gradient.close()
        self.begun = self.complete = False

    def reopen(self) -> None:
        """Discards the staged means, since another backward pass will add to the gradients."""
        for gradient in self.gradients:
            gradient.make_way()
        self.discard()

    def discard(self, keep: bool = True) -> None:
        """Has the servers forget what is staged.

        With `keep`, it first fetches the means that the script can still reach. Otherwise it does
        not wait for this reduction, since another rank may be discarding another.
        """
        if self.begun:
            earlier, self.discards[:] = self.discards.copy(), self._start_discarding(keep)
            wait_all(earlier)

    def _start_discarding(self, keep: bool) -> list[Request]:
        unsent = [gradient.parameter.remote for gradient in self.gradients if not gradient.sent]
        requests = [remote.stage(None, wait=False) for remote in unsent]
        for gradient in self.gradients:
            if gradient.sent and gradient.mean and gradient.stage:
                requests.append(gradient.stage)
                if keep and gradient.mean.is_viewed:
                    gradient.mean.keep()
        requests += [gradient.parameter.remote.discard(wait=False) for gradient in self.gradients]
        self.close()
        return requests

    def abandon(self, keep: bool = True) -> None:
        """As discard(), and no request is left afterwards."""
        self.discard(keep)
        drain(self.discards)

    def __del__(self) -> None:
        """Discards a dropped model's gradients, since staged tensors cannot be freed."""
        if self.begun:
            with suppress(Error):
                self.discards += self._start_discarding(keep=False)
