# A run of days that outlives dead ranks and lost hosts. Copy it, and put in your own model.
#   trainmem run long-run --ranks 8 --out run1
# Ctrl-C stops it at a checkpoint, and the same command with --resume goes on.
model: bench-33m
compute: stream
duration: 72h
checkpoint: {every: auto, keep: 2}    # at Daly's interval, for the measured cost and failure rate
recovery:
  redundancy: mirror                  # so that a memory fault needs no rollback
  timeout: 5m                         # of silence, before a rank counts as lost
memory: {scrub: 10m}
digest: {every: 1h}                   # lets `trainmem compare` say when two runs diverged
faults:
  - {kind: bit, rate: 10/m}
  - {kind: double, rate: 6/h}
