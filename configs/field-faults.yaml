# What does a code let through, under the mix of DRAM faults that was seen on Jaguar?
#   trainmem campaign field-faults --trials 1000
# Each trial is a short run with one fault. Add memory.ecc=chipkill to compare.
model: tiny
steps: 3
memory: {ecc: secded}
faults:
  - {table: jaguar}
