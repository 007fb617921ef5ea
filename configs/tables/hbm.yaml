# Failures in 10^9 hours of one 32 Gb HBM3 die. This is a projection from DDR4, not field data:
# the rates of input_FIT.conf in github.com/lpharch/DRAM_FAULT_SIM, times the numbers of components
# in its Config.cc.
# The grouping of their components into these kinds is ours: see docs/reference/lifetime.md.
source: "A 32 Gb HBM3 die, projected from DDR4 and not field data: Jung and Erez's model; grouped by us"
bit: {transient: 50.28, permanent: 78.68}
column:
  - {lanes: 1, transient: 52.63, permanent: 9.52}
  - {transient: 1.48, permanent: 0.04}
row:
  - {lanes: 1, transient: 0.58, permanent: 0.54}
  - {lanes: 2, transient: 1.91, permanent: 14.05}
  - {lanes: 4, transient: 7.24, permanent: 6.04}
  - {transient: 0.33, permanent: 0.65}
bank: {transient: 1.87, permanent: 2.25}
multi-bank: {transient: 0.18, permanent: 0.16}
