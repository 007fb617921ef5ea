/* Totals of the bytes that a step moves, and what a rewrite or a collective adds to them. */
#pragma once

#include "comm/ps/group_collectives.h"

struct traffic {
  uint64_t loaded[REGION_COUNT];
  uint64_t stored[REGION_COUNT];
  uint64_t rewritten; /* stored where it had been loaded from, not counting `redundancy` */

  /* These are not training traffic: see the counts of the same names in struct memory. */
  uint64_t collective_bytes, reread_bytes;
  uint64_t loaded_besides[REGION_COUNT]; /* the loads among those */

  uint64_t sent[TAG_COUNT];     /* payloads, leaving out coherence messages */
  uint64_t received[TAG_COUNT]; /* likewise, but leaving out redundancy too */
};

/* Bytes that are loaded, and stored again in the same place. */
static inline void traffic_rewrite(struct traffic *traffic, enum region_id region, uint64_t bytes) {
  traffic->loaded[region] += bytes;
  traffic->stored[region] += bytes;
  traffic->rewritten += region == REGION_REDUNDANCY ? 0 : bytes;
}

/* Collectives of one kind, with sizes as in messages, summed over the members that are counted. */
struct collective_traffic {
  enum collective_kind kind;
  enum tag tag;
  int members;
  uint64_t whole_bytes, own_bytes; /* of the buffer, and of the members' own parts of it */
  struct operand input, output;
};

static inline void traffic_add_collective(struct traffic *traffic, struct collective_traffic op) {
  bool reduces = op.kind != COLLECTIVE_ALL_GATHER; /* an all-to-all moves what a reduction does */
  bool gathers = op.kind == COLLECTIVE_ALL_GATHER || op.kind == COLLECTIVE_ALL_REDUCE;
  uint64_t loaded = (reduces ? op.whole_bytes : 0) + (gathers ? op.own_bytes : 0);
  uint64_t stored = op.kind == COLLECTIVE_REDUCE_SCATTER ? op.own_bytes : op.whole_bytes;
  if (op.kind == COLLECTIVE_ALL_REDUCE)
    stored += op.own_bytes;
  traffic->loaded_besides[op.input.region] += loaded << op.input.widened;
  traffic->collective_bytes += (loaded << op.input.widened) + (stored << op.output.widened);
  traffic->sent[op.tag] += (reduces ? op.whole_bytes - op.own_bytes : 0) +
                           (gathers ? (uint64_t)(op.members - 1) * op.own_bytes : 0);
  traffic->received[op.tag] += (reduces ? (uint64_t)(op.members - 1) * op.own_bytes : 0) +
                               (gathers ? op.whole_bytes - op.own_bytes : 0);
}

/* A member's part of a buffer that is divided evenly in units of `grain`. */
static inline uint64_t traffic_own_part(uint64_t bytes, uint64_t grain, struct rank_group group) {
  uint64_t members = (uint64_t)group.count;
  uint64_t index = (uint64_t)group.index;
  return grain * (share_start(bytes / grain, members, index + 1) -
                  share_start(bytes / grain, members, index));
}
