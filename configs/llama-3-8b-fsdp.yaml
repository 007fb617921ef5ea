# Llama 3 8B under PyTorch's FSDP2, on one node of eight 80 GB GPUs. The batch and the sharding are
# those of torchtitan's llama3_8b.toml. That recomputes some operators, and this whole layers.
#   trainmem plan llama-3-8b-fsdp
#   trainmem run llama-3-8b-fsdp --ranks 8
# A rank needs about 45 GB of memory here. With fewer --ranks, the rest are virtual peers.
model: llama-3-8b
compute: stream
framework: pytorch
precision: bf16
recompute: full                       # keeps only each layer's input
sharding: {zero: 3}                   # weights, gradients and optimizer state, over all ranks
batch: {seq_len: 8192, micro_size: 1, microbatches: 1}
optimizer: {lr: 3e-4}
world: {ranks: 8}
memory: {capacity: 80GB}
steps: 5
