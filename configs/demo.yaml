# A short job that climbs the first four rungs of recovery. Run it on an even number of ranks:
#   trainmem run demo --ranks 4
# With faults=[] it ends with the same digest.
model: tiny
steps: 100
pipeline: {stages: 2}
recovery: {redundancy: mirror}
faults:
  - {kind: bit, rate: 2/step}                     # corrected by the code
  - {kind: double, region: weights, step: 20}     # refetched from their owner
  - {kind: double, region: moment1, step: 40}     # rebuilt from the mirror
  - {kind: double, region: gradients, step: 60}   # computed again
