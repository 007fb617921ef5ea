# Mixtral 8x7B, a mixture of experts, under Megatron on 64 GPUs of 80 GB. The axes and the 512 samples
# a step are those of NVIDIA NeMo's mixtral_8x7b recipe, here at 4,096 tokens a sample.
#   trainmem plan mixtral-8x7b-megatron
#   trainmem run mixtral-8x7b-megatron --ranks 8    # one node, which is one group of experts
# A rank needs about 70 GB of memory here. A lower batch.seq_len needs less.
model: mixtral-8x7b
compute: stream
framework: megatron
precision: bf16
recompute: selective                  # attention's scores are not saved
parallel: {expert: 8}                 # each rank has one of a layer's eight experts
pipeline: {stages: 4, schedule: interleaved, chunks: 8}
sharding: {zero: 1}                   # Megatron's distributed optimizer
batch: {seq_len: 4096, micro_size: 1, microbatches: 32}
optimizer: {lr: 3e-4}
world: {ranks: 64}
memory: {capacity: 80GB}
steps: 2
