"""A published model with its weights, and English text in its own tokens."""

import array
from pathlib import Path
from pydoc_data.topics import topics

DISTILGPT2 = "distilbert/distilgpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"


def keys_for(name: str, scratch: Path) -> list[str]:
    """The text is Python's language reference, which every installation of Python has."""
    # Quick studies download nothing, and run without these two packages.
    import huggingface_hub
    import tokenizers

    files = ["config.json", "model.safetensors", "tokenizer.json"]
    folder = huggingface_hub.snapshot_download(name, allow_patterns=files)
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    ids = tokenizer.encode("\n".join(topics[topic] for topic in sorted(topics))).ids
    tokens = scratch / f"{Path(name).name}.bin"
    tokens.write_bytes(array.array("I", ids).tobytes())
    return [f"model={folder}", f"weights={folder}", f"data.path={tokens}", "data.dtype=uint32"]
