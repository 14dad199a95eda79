"""Starting from the files that PyTorch and transformers write."""

import pytest
import torch
import transformers
from harness import assert_mentions

pytestmark = pytest.mark.unsanitized

ONE_THREAD = {"OMP_NUM_THREADS": 1}

FINE_TUNES = """
    import torch, transformers

    saved = transformers.GPT2LMHeadModel.from_pretrained("pretrained", dtype=torch.float32)
    model = transformers.GPT2LMHeadModel(saved.config)
    opt = gradwire.torch.DistributedOptimizer(torch.optim.AdamW(model.parameters()), model)
    torch.testing.assert_close(model.state_dict(), saved.state_dict(), rtol=0, atol=0)
    ids = torch.arange(8)[None]
    for _ in range(2):
        opt.zero_grad()
        model(ids, labels=ids).loss.backward()
        opt.step()
"""


@pytest.mark.time_limit(300)
def test_a_sharded_bf16_model_is_fine_tuned_in_fp32(job, script):
    job.timeout *= 4
    config = transformers.GPT2Config(vocab_size=64, n_positions=8, n_embd=16, n_layer=2, n_head=2)
    model = transformers.GPT2LMHeadModel(config).bfloat16()
    model.save_pretrained(job.directory / "pretrained", max_shard_size=5000)
    assert len(list(job.directory.glob("pretrained/*.safetensors"))) > 2
    job.train(script(FINE_TUNES), trainers=1, restore="pretrained", env=ONE_THREAD)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_from_torch_save_is_named_as_such(job, zipped):
    (job.directory / "old").mkdir()
    path = job.directory / "old" / "pytorch_model.bin"
    torch.save({"w": torch.ones(3)}, path, _use_new_zipfile_serialization=zipped)
    for source in path, path.parent:
        log = job.run("connect; close", trainers=1, restore=source).wait(1).log
        assert_mentions(log, "pytorch_model.bin was written by torch.save", "save_model(")
