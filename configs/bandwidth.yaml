# What bandwidth does this machine sustain under training's traffic? Give it a rank for each core:
#   trainmem run bandwidth --ranks 8
# Add memory.ecc=none to see what the code costs.
model: bench-33m
fit: 25%
compute: stream
steps: 20
batch: {seq_len: 128}
