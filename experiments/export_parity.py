"""Exports trained and damaged models, and compares their losses in `transformers` with trainmem's.

    python -m experiments.export_parity

It downloads distilbert/distilgpt2 from huggingface.co, and needs about 4 GB of memory.
"""

import array
import json
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import huggingface_hub
import torch
import transformers

from experiments.harness import ROOT, Trainmem, parser_for, servers
from experiments.torch_reference import next_token_loss

STEPS, SEQ_LEN, SAMPLES_PER_STEP, TOLERANCE = 2, 12, 2, 1e-4
FIXTURES = ROOT / "tests" / "fixtures"
EXIT_CORRUPT = 4


class Case(NamedTuple):
    name: str
    keys: Sequence[str]
    ranks: int | None = None
    replicas: int = 1
    tokenizer: str | None = None


def starting_from(folder: object) -> list[str]:
    return [f"model={folder}", f"weights={folder}"]


def silent_flip(tensor: str, bit: int) -> list[str]:
    fault = f"{{kind: bit, step: 1, region: master, tensor: {tensor}, index: 3, bit: {bit}}}"
    return ["memory.ecc=none", f"faults=[{fault}]"]


def published_case(name: str) -> Case:
    patterns = ["*config.json", "model.safetensors", "tokenizer.json", "vocab.json", "merges.txt"]
    folder = huggingface_hub.snapshot_download(name, allow_patterns=patterns)
    keys = [*starting_from(folder), "optimizer.lr=1e-4", "pipeline.stages=2"]
    return Case(f"{name}, 2 stages", keys, ranks=2, tokenizer=folder)


def small_cases() -> Iterator[Case]:
    gpt2, llama, tied, mistral, qwen2 = (
        starting_from(FIXTURES / name)
        for name in ("gpt2", "llama", "llama-tied", "mistral", "qwen2")
    )
    yield Case("gpt2, 3 tensor ranks", [*gpt2, "parallel.tensor=3"], ranks=3)
    yield Case("llama, tied, 2 tensor ranks", [*tied, "parallel.tensor=2"], ranks=2)
    yield Case("mistral, 2 servers", [*mistral, *servers(2)], ranks=3)
    yield Case("qwen2, ZeRO-3", [*qwen2, "sharding.zero=3"], ranks=2, replicas=2)
    yield Case("the preset tiny, from the seed", ["model=tiny"])
    yield Case("gpt2, scaled up", [f"model={FIXTURES / 'gpt2'}", "fit=100MiB"])
    yield Case("qwen2, scaled up", [f"model={FIXTURES / 'qwen2'}", "fit=100MiB"])
    yield Case("the preset mistral-7b, scaled down", ["model=mistral-7b", "fit=200MiB"])
    yield Case("llama, a flipped sign", [*llama, *silent_flip("model.norm.weight", 31)])
    yield Case("tiny, an infinite weight", ["model=tiny", *silent_flip("model.norm.weight", 30)])


def tokens_for(case: Case) -> list[int]:
    """Real text for a model with a tokenizer, and otherwise the fixtures' tokens."""
    if not case.tokenizer:
        return list(array.array("H", (FIXTURES / "tokens.bin").read_bytes()))
    tokenizer = transformers.AutoTokenizer.from_pretrained(case.tokenizer)
    return list(tokenizer.encode(topics["execmodel"], verbose=False))


def train_and_export(trainmem: Trainmem, case: Case, tokens: list[int], scratch: Path) -> float:
    """Exports the weights after STEPS steps to scratch/hf, and returns the next step's loss."""
    (scratch / "tokens.bin").write_bytes(array.array("H", tokens).tobytes())
    data = [f"data.path={scratch / 'tokens.bin'}", "data.order=sequential", "data.dtype=uint16"]
    batch = [f"batch.seq_len={SEQ_LEN}", f"batch.microbatches={SAMPLES_PER_STEP // case.replicas}"]
    saving = [f"steps={STEPS + 1}", f"checkpoint.every={STEPS} steps", "checkpoint.keep=2"]
    run = scratch / "run"
    trainmem.ask("run", case.ranks, *case.keys, *data, *batch, *saving, "--out", run)
    trainmem.ask("export", None, run / f"checkpoints/step-{STEPS:09}", "--out", scratch / "hf")
    loss = json.loads((run / "steps.jsonl").read_text().splitlines()[STEPS])["loss"]
    return math.nan if loss is None else float(loss)


def load(folder: Path) -> Any:
    """With no arguments but the folder, and with every weight from the file."""
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    if any(found.values()):
        raise SystemExit(f"transformers did not load the folder cleanly: {found}")
    return model


def losses_of(trainmem: Trainmem, case: Case) -> tuple[float, float]:
    tokens = tokens_for(case)
    with tempfile.TemporaryDirectory() as folder:
        ours = train_and_export(trainmem, case, tokens, Path(folder))
        exported = Path(folder) / "hf"
        if case.tokenizer:
            tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
            if tokenizer.encode(topics["execmodel"], verbose=False) != tokens:
                raise SystemExit("the exported tokenizer gives other tokens")
        samples = torch.tensor(tokens).unfold(0, SEQ_LEN + 1, SEQ_LEN)
        with torch.no_grad():
            theirs = next_token_loss(
                load(exported), samples[STEPS * SAMPLES_PER_STEP :][:SAMPLES_PER_STEP]
            )
    return ours, float(theirs)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="the published model")
    options = parser.parse_args()
    trainmem = Trainmem(options.trainmem, exit_codes=(0, EXIT_CORRUPT))
    transformers.logging.disable_progress_bar()
    print(f"{f'loss of step {STEPS + 1}':46}{'trainmem':>11}{'transformers':>14}{'difference':>12}")
    agree = True
    for case in [*small_cases(), published_case(options.model)]:
        ours, theirs = losses_of(trainmem, case)
        print(f"{case.name:46}{ours:11.6f}{theirs:14.6f}{abs(ours - theirs):12.1e}", flush=True)
        both_diverged = not math.isfinite(ours) and not math.isfinite(theirs)
        agree &= both_diverged or abs(ours - theirs) <= TOLERANCE
    if not agree:
        raise SystemExit("FAILED")


if __name__ == "__main__":
    main()
