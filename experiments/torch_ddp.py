"""One rank of the benchmark's peer: PyTorch DDP over gloo, with fused AdamW and no protection.

The benchmark starts it through torch.distributed.run. Rank 0 prints JSON: each step's seconds, and
the peak resident memory of the largest rank.
"""

import argparse
import contextlib
import json
import os
import resource
import time
from pathlib import Path

import torch
import transformers

from experiments.torch_reference import next_token_loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    for name in ("steps", "microbatches", "seq_len"):
        parser.add_argument(name, type=int)
    options = parser.parse_args()

    cpus = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cpus[int(os.environ["LOCAL_RANK"]) % len(cpus)]})
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo")
    config = transformers.AutoConfig.for_model(**json.loads(options.config.read_text()))
    model = torch.nn.parallel.DistributedDataParallel(
        transformers.AutoModelForCausalLM.from_config(config), gradient_as_bucket_view=True
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)

    seconds = []
    for _ in range(options.steps):
        batch = torch.randint(config.vocab_size, (options.microbatches, 1, options.seq_len + 1))
        torch.distributed.barrier()
        start = time.perf_counter()
        optimizer.zero_grad()
        for index, samples in enumerate(batch):
            last = index == options.microbatches - 1
            with contextlib.nullcontext() if last else model.no_sync():
                (next_token_loss(model, samples) / options.microbatches).backward()
        optimizer.step()
        torch.distributed.barrier()
        seconds.append(time.perf_counter() - start)
    peak = torch.tensor(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    torch.distributed.all_reduce(peak, torch.distributed.ReduceOp.MAX)
    if torch.distributed.get_rank() == 0:
        print(json.dumps({"seconds": seconds, "peak_rss_bytes": peak.item()}))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
