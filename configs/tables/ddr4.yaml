# Failures in 10^9 hours of one x4 DDR4 chip, from FITrate.csv in github.com/lpharch/DRAM_FAULT_SIM.
# The grouping of their components into these kinds is ours: see docs/reference/lifetime.md.
source: "DDR4 field data: Jung and Erez, as given in their simulator's source; grouped by us"
bit: {transient: 29.33, permanent: 45.90}
column:
  - {lanes: 1, transient: 11.98, permanent: 3.21}
  - {transient: 0.44, permanent: 0.01}
row:
  - {lanes: 1, transient: 3.31, permanent: 10.36}
  - {transient: 0.12, permanent: 0.32}
bank: {transient: 0.75, permanent: 0.89}
multi-bank: {transient: 0.27, permanent: 0.97}
multi-rank: {transient: 0.26, permanent: 1.31}
