"""Trains the published GPT-2 on real text with trainmem and with PyTorch, and compares losses.

    python -m experiments.gpt2_parity

It downloads openai-community/gpt2 from huggingface.co, and needs about 8 GB of memory.
"""

import array
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import huggingface_hub
import transformers

from experiments.harness import Trainmem, parser_for
from experiments.torch_reference import train

STEPS, SEQ_LEN, SAMPLES_PER_STEP, LR, TOLERANCE = 10, 64, 4, 1e-4, 1e-3
FAULTS = "[{kind: bit, rate: 2/step}, {kind: double, region: moment1, step: 5}]"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--text", type=Path, help="by default, part of Python's own manual")
    options = parser.parse_args()
    trainmem = Trainmem(options.trainmem)
    patterns = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.json", "merges.txt"]
    model = huggingface_hub.snapshot_download("openai-community/gpt2", allow_patterns=patterns)
    text = options.text.read_text() if options.text else topics["execmodel"] + topics["compound"]
    tokens = transformers.AutoTokenizer.from_pretrained(model).encode(text, verbose=False)
    if len(tokens) <= STEPS * SAMPLES_PER_STEP * SEQ_LEN:
        raise SystemExit(f"the text has only {len(tokens)} tokens; give a longer one")

    with tempfile.NamedTemporaryFile(suffix=".bin") as file:
        file.write(array.array("H", tokens).tobytes())
        file.flush()
        data = [f"data.path={file.name}", "data.order=sequential", f"batch.seq_len={SEQ_LEN}"]
        training = [f"model={model}", f"weights={model}", f"steps={STEPS}", f"optimizer.lr={LR}"]
        common = [*data, *training]
        spread = [*common, "pipeline.stages=2", f"batch.microbatches={SAMPLES_PER_STEP // 2}"]
        runs = {
            "1 rank": trainmem.run(1, *common, f"batch.microbatches={SAMPLES_PER_STEP}"),
            "4 ranks": trainmem.run(4, *spread),
            "4, faults": trainmem.run(4, *spread, "recovery.redundancy=mirror", f"faults={FAULTS}"),
        }
    peer = transformers.AutoModelForCausalLM.from_pretrained(model)
    expected = train(
        peer, tokens, steps=STEPS, seq_len=SEQ_LEN, samples_per_step=SAMPLES_PER_STEP, lr=LR
    )

    print(f"step {'PyTorch':>10}" + "".join(f"{name:>11}" for name in runs))
    worst = 0.0
    for step, loss in enumerate(expected):
        ours = [run.steps[step]["loss"] for run in runs.values()]
        worst = max(worst, *(abs(value - loss) for value in ours))
        print(f"{step + 1:4} {loss:10.6f}" + "".join(f"{value:11.6f}" for value in ours))
    clean, faulty = runs["4 ranks"].result, runs["4, faults"].result
    print(f"largest difference: {worst:.1e}")
    print(f"digest without faults: {clean['digest']}")
    print(f"digest with {faulty['faults']['planned']} faults: {faulty['digest']}")
    if worst > TOLERANCE or clean["digest"] != faulty["digest"]:
        raise SystemExit("FAILED")


if __name__ == "__main__":
    main()
