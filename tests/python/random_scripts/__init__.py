"""Training scripts drawn from a seed, and run under DistributedDataParallel (DDP) and on gradwire.

| Module | Job |
| --- | --- |
| draw | writes a script's text, with the statements of `pool` |
| models, probes | what the scripts train |
| runs | runs a script on either side, and records every value that it reads |
| compare | says whether two records agree to rounding |
| __main__ | is the trainer, which does all that for many seeds |
"""


def ranks_of(seed):
    """The mean of three gradients rounds in ways that the mean of two does not."""
    return 3 if seed % 4 == 3 else 2
