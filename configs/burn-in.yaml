# Node burn-in: every host fills its memory with the same job, and gets a verdict.
#
#   trainmem run burn-in --ranks 48 --mpi-args "--hostfile hosts --map-by ppr:16:node"
#
# Give each host as many ranks, one for each core or two. With three hosts or more, the one whose
# digest differs from the majority's is named: it computes wrongly, which no memory code can see.
# Add hosts.baseline, or hosts.min_gbps and hosts.min_memory, to catch what all hosts have in common.
layout: per-host
duration: 1h

# stream is bound by memory, and has the same digest on every instruction set, so that hosts may differ.
compute: stream
model: bench-33m
fit: 85%
batch: {seq_len: 64, microbatches: 2}

# Between comparisons, SEC-DED shows where an error that passed the hardware's own code struck.
memory: {ecc: secded}
digest: {every: 1m}

# After each step, every bit is checked as 0 and as 1, and patterns stress the bus.
memtest: {rounds: 4}

# A host under this share of the median bandwidth is slow.
hosts: {slow_below: 0.8}

# There are no checkpoints, whose snapshot would take a third of the memory under test. A host that
# loses its state is left idle. If a rank or a host dies, the hosts that answer begin the training anew,
# as they do on --resume. The verdicts and the clock carry on.
checkpoint: {every: off}
recovery: {on_loss: restart}
