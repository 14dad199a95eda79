"""Flower's server, as rank 2, or one of its sites. rounds_work.py has the arguments.

One gRPC stream joins each site to the server, with no SuperLink between them and no evaluation.
"""

import importlib
from typing import Any

import numpy as np
from rounds_work import DIRECTORY, OPTIONS, RANK, ROUNDS, WEIGHTS, Site, peak_bytes, sizes

flwr = importlib.import_module("flwr")


class Client(flwr.client.NumPyClient):  # type: ignore[name-defined, misc]
    """The mean of one round arrives with the next, so there is one more, which uploads nothing."""

    def __init__(self, site: Site) -> None:
        self.site = site

    def get_parameters(self, config: object) -> list[Any]:
        return [np.zeros(size, np.float32) for size in sizes()]

    def fit(self, model: list[Any], config: object) -> tuple[list[Any], int, dict[str, float]]:
        if self.site.began:
            self.site.receive(model)
        if len(self.site.ended) == ROUNDS:
            return [], WEIGHTS[RANK], {}
        self.site.train(model)
        return model, WEIGHTS[RANK], {}


def serve() -> None:
    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0, accept_failures=False, inplace=OPTIONS["inplace"] == "true"
    )
    flwr.server.start_server(
        server_address=OPTIONS["address"],
        config=flwr.server.ServerConfig(num_rounds=ROUNDS + 1),
        strategy=strategy,
    )
    (DIRECTORY / "server.bytes").write_text(str(peak_bytes()))


def take_part() -> None:
    site = Site()
    client = Client(site).to_client()
    flwr.client.start_client(server_address=OPTIONS["address"], client=client, insecure=True)
    site.report()


if len(WEIGHTS) == RANK:
    serve()
else:
    take_part()
