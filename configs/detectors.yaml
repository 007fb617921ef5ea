# Which detector finds a wrong bit in a result of the arithmetic, and at what cost?
#   trainmem campaign detectors --trials 1000
# Alarms are only logged, so every detector sees every fault, and the harm that it does is known.
model: tiny
steps: 8
detect: {nonfinite: on, spike: on, abft: on, redundant: 25%, action: log}
campaign: {follow: 2}
faults:
  - {kind: compute, site: matmul}
  - {kind: compute, site: attention}
  - {kind: compute, site: norm}
  - {kind: compute, site: optimizer}
