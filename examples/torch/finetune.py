"""Fine-tunes pretrained distilgpt2 on a text file. It needs `pip install transformers`.

gradwire run --servers 2 --trainers 2 -- python finetune.py book.txt
torchrun --nproc-per-node 2 finetune.py book.txt --ddp
"""

from pathlib import Path

import torch
from torch import nn
from training import common_options, train
from transformers import AutoModelForCausalLM, AutoTokenizer


def loss_of(model: nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    logits = model(tokens[:, :-1], use_cache=False).logits
    return nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def main() -> None:
    parser = common_options(__doc__, steps=50, batch=2)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a directory")
    parser.add_argument("--context", type=int, default=64, help="tokens in a sample")
    args = parser.parse_args()

    tokens = AutoTokenizer.from_pretrained(args.model)(args.text.read_text(), verbose=False)
    if len(tokens.input_ids) <= args.context:
        parser.error(f"{args.text} has too few tokens for --context {args.context}")
    samples = torch.tensor(tokens.input_ids).unfold(0, args.context + 1, args.context)

    model: nn.Module = AutoModelForCausalLM.from_pretrained(args.model)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0.0},
    ]
    train(model.train(), torch.optim.AdamW(groups, lr=5e-5), loss_of, samples, args)


if __name__ == "__main__":
    main()
