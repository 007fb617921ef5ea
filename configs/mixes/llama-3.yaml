# What interrupted the training of Llama 3 405B. Copy this file to use other figures.
# The counts are second-hand: they were read in a summary of the paper, not in the paper.
# Each `harms` is trainmem's own assumption about what such a failure takes with it.
source: "Llama 3's unplanned interruptions: arXiv 2407.21783, table 5; second-hand"
gpus: 16384
period: 54d
failures:
  gpu: {count: 148, harms: rank}
  hbm: {count: 72, harms: memory}
  software: {count: 54, harms: job}
  network: {count: 35, harms: job}
  maintenance: {count: 32, harms: job}
  sram: {count: 19, harms: memory}
  gpu-processor: {count: 17, harms: rank}
  silent-corruption: {count: 6, harms: state}
  host-memory: {count: 2, harms: memory}
  other: {count: 34, harms: job}
