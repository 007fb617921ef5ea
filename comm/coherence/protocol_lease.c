#include "comm/coherence/protocol_lease.h"

void lease_allocate(struct coherence *node, struct arena *arena) {
  node->entry_bytes = sizeof(uint64_t);
  node->leases = arena_take(arena, node->options.cache_lines, sizeof *node->leases);
}

void lease_grant(struct coherence *node, const struct coherence_msg *read, uint64_t clock) {
  uint64_t *last_end = protocol_entry(node, read->line);
  uint64_t end = clock + node->options.lease;
  if (end > *last_end)
    *last_end = end;
  protocol_send(
      node,
      (struct coherence_msg){.type = COH_DATA, .to = read->from, .line = read->line, .clock = end},
      SIDE_HOME);
}

/* A lease may end on its way here. The read that asked for the line is still answered. */
void lease_fill(struct coherence *node, const struct coherence_msg *data) {
  node->leases[protocol_locate(node, data->line).cache_index] =
      (struct lease){.line = data->line, .end = data->clock};
  protocol_deliver_basic(node, data);
  if (data->clock <= node->clock)
    protocol_drop(node, data->line);
}

void lease_expire(struct coherence *node) {
  for (uint64_t i = 0; i < node->options.cache_lines; i++)
    if (node->copies[i] == COPY_SHARED && node->leases[i].end <= node->clock)
      protocol_drop(node, node->leases[i].line);
}
