# Three workers and a parameter server, with workers that are late now and then.
#   trainmem run stragglers --ranks 4
# Workers may run up to three steps apart. Add sync.mode=bsp sync.staleness=0 to make them wait.
model: tiny
steps: 60
sharding: {placement: dedicated, servers: 1}
sync: {mode: ssp, staleness: 3}
faults:
  - {kind: slow, rate: 1/step, delay: 50ms}
