# Training's traffic in most of each GPU's memory, under SEC-DED. Give it a rank for each GPU:
#   trainmem run gpu --ranks 8
# See docs/reference/gpu.md first: this path has not been run on a GPU.
device: cuda
model: gpt2-xl
fit: 80%
steps: 20
batch: {seq_len: 512}
faults:
  - {kind: bit, rate: 2/step}
