# Failures in 10^9 hours of one 32 Gb x4 DDR5 chip. This is a projection from DDR4, not field data:
# the rates of input_FIT.conf in github.com/lpharch/DRAM_FAULT_SIM, times the numbers of components
# in its Config.cc.
# The grouping of their components into these kinds is ours: see docs/reference/lifetime.md.
source: "A 32 Gb DDR5 chip, projected from DDR4 and not field data: Jung and Erez's model; grouped by us"
bit: {transient: 50.28, permanent: 78.68}
column:
  - {lanes: 1, transient: 30.71, permanent: 6.74}
  - {transient: 0.75, permanent: 0.03}
row:
  - {lanes: 1, transient: 5.57, permanent: 15.73}
  - {lanes: 2, transient: 0.64, permanent: 3.97}
  - {transient: 0.23, permanent: 0.63}
bank: {transient: 0.94, permanent: 1.16}
multi-bank: {transient: 0.18, permanent: 0.16}
multi-rank: {transient: 0.18, permanent: 0.99}
