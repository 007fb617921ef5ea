# What if the optimizer's state were in a CXL pool, and each host had one copy of the weights?
# For what the pool costs, compare it with the same job in DRAM: add memory.place=null.
# For what sharing the weights changes, add memory.share_weights=off.
model: bench-33m
compute: stream
steps: 10
batch: {seq_len: 128}
memory:
  share_weights: on
  place:
    # All ranks divide its 20 GB/s. Where there is real CXL memory, name its node: numa:2.
    master: &pool {preset: cxl-pool, capacity: 256GiB}
    moment1: *pool
    moment2: *pool
