/* Rebuilds the lost granules of a span from verified bytes on this rank or on others.
 *
 * The target and each source are a linear combination, in GF(256), of the same few unknowns. A copy
 * has one unknown, and parity has one for each segment of the stripe. A granule can be rebuilt if
 * as many sources as there are unknowns are intact at that place. Granules that could not be
 * rebuilt go back on the target rank's damage list. */
#pragma once

#include "comm/ps/ps_context.h"
#include "comm/ps/redundancy_layout.h"

/* The target or a source of a reconstruction. */
struct stripe_member {
  int rank;
  struct span span; /* a source that is shorter than the target counts as padded with zeros */
  /* A source's first bytes that belong to another step. Only its own rank needs this. */
  uint64_t stale_bytes;
  uint8_t coefficients[MAX_STRIPE_DATA]; /* of the unknowns */
  bool to_bf16; /* a source of floats for a bf16 target; its sizes count the target's bytes */
};

struct reconstruction {
  int unknowns;
  int source_count;
  struct stripe_member target;
  struct stripe_member sources[MAX_STRIPE_MEMBERS];
};

/* One rank's buffers for reconstructions. */
struct reconstructor {
  struct comm *comm;
  struct memory *memory;
  struct message *chunks[MAX_STRIPE_MEMBERS];  /* by source */
  const uint8_t *payloads[MAX_STRIPE_MEMBERS]; /* theirs, which may lie in the sources' buffers */

  /* Chunks take these in turn, so that one is loaded while the last is still being read. */
  struct outgoing_chunk {
    struct message *message;
    struct zero_copy_send send;
  } outgoing[MAX_STRIPE_MEMBERS];
  uint64_t outgoing_count, sent;
  uint64_t verify_ns; /* a running total of the time spent on checksums and read-backs */
};

void reconstruct_allocate(struct reconstructor *reconstructor, int most_sources,
                          const struct ps_context *ctx, struct arena *arena);

/* Every rank that is the target or a source must call it, for all reconstructions in the same
 * order. On any other rank it does nothing. */
void reconstruct_run(struct reconstructor *reconstructor, const struct reconstruction *plan);

/* The same, for a target that is a copy of one source. It fills in the coefficients. */
void reconstruct_copy(struct reconstructor *reconstructor, int rank, struct span span,
                      struct stripe_member source);

/* Reads a span back, which proves a repair and lists again whatever is still damaged. */
void reconstruct_verify(struct reconstructor *reconstructor, struct span span);
