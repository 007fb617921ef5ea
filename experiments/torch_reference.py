"""What trainmem's `real` compute must reproduce, written with PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch


def next_token_loss(model: Any, samples: Any) -> Any:
    """The mean cross-entropy of (samples, seq_len + 1) token ids."""
    logits = model(input_ids=samples[:, :-1], use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), samples[:, 1:].flatten())


def train(
    model: Any,
    tokens: Sequence[int],
    *,
    steps: int,
    seq_len: int,
    samples_per_step: int,
    lr: float,
    eps: float = 1e-8,
    clip: float | None = None,
    norms: list[float] | None = None,
) -> list[float]:
    """Each step's loss before its update, taking samples as `data.order=sequential` does.

    With `clip`, each step's gradient norm before clipping is appended to `norms`.
    """
    model = model.float().eval()  # eval() turns dropout off; gradients still flow
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr, eps=eps, weight_decay=0.01)
    samples = torch.tensor(tokens).unfold(0, seq_len + 1, seq_len)
    losses = []
    for step in range(steps):
        optimizer.zero_grad()
        loss = next_token_loss(model, samples[step * samples_per_step :][:samples_per_step])
        loss.backward()
        if clip is not None:
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
            if norms is not None:
                norms.append(float(norm))
        optimizer.step()
        losses.append(float(loss.item()))
    return losses
