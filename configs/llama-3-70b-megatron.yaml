# Llama 3 70B under Megatron, on 256 GPUs of 80 GB. The axes and the batch are those of NVIDIA
# NeMo's llama3_70b recipe: 4 tensor x 2 context x 4 stages make a replica, and there are 8 of those.
#   trainmem plan llama-3-70b-megatron
#   trainmem run llama-3-70b-megatron --ranks 8                    # the first node
#   trainmem run llama-3-70b-megatron world.first=248 --ranks 8    # the last, which has the head
# A rank needs about 75 GB of memory here. A lower batch.seq_len needs less.
model: llama-3-70b
compute: stream
framework: megatron
precision: bf16
recompute: selective                  # attention's scores are not saved
parallel: {tensor: 4, sequence: on, context: 2}
pipeline: {stages: 4, schedule: interleaved, chunks: 5}
sharding: {zero: 1}                   # Megatron's distributed optimizer
batch: {seq_len: 8192, micro_size: 1, microbatches: 64}   # 512 samples a step
optimizer: {lr: 3e-4}
world: {ranks: 256}
memory: {capacity: 80GB}
steps: 2
