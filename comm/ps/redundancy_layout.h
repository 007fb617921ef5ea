/* Which ranks keep the redundancy of which shards, as RAID-like stripes. It is all arithmetic.
 *
 * Ranks stand in a ring, with neighbours on different hosts where there are any. Each rank's shard
 * is cut into `data` segments. Stripe j is segment 0 of the rank at position j, segment 1 of the
 * next, and so on, followed by its `shares` parity blocks (called shares) on the ranks after those.
 * So every rank holds each kind of share once. A mirror is a stripe of one segment and one share.
 *
 * If there are enough servers they have a ring of their own, and the workers' ring holds
 * nothing.
 *
 * Only ranks that are run stand in the ring. A virtual peer's shard cannot be damaged, so the room
 * that a rank would give to its redundancy stands in for the virtual peer that would hold a real
 * rank's. Stripes are as wide as in the whole job, and may go round the ring more than once. */
#pragma once

#include "base/error.h"
#include "comm/ps/shards.h"
#include "memory/damage.h"

enum {
  MAX_STRIPE_DATA = 16,
  MAX_STRIPE_SHARES = 2,
  MAX_STRIPE_MEMBERS = MAX_STRIPE_DATA + MAX_STRIPE_SHARES
};

struct stripes {
  const struct shard_map *map;
  int data, shares; /* 0 without redundancy */
  int split;        /* the first position of the second ring, or 0 */
  int *ring;        /* the rank at each position */
  int *positions;   /* the position of each rank */
};

/* `host_of` is by rank, or NULL for one host. `most_data` is lowered to keep a stripe's members on
 * different hosts, or failing that on different ranks. With virtual peers those must be real ranks
 * only if there are spares, which need a stripe to outlive a process. */
void stripes_build(struct stripes *stripes, const struct shard_map *map, const int *host_of,
                   int most_data, int shares, bool has_spares);
void stripes_free(struct stripes *stripes);

/* The stripe in which a rank is a given member, and the rank that is a given member of a stripe.
 * Members are numbered with the segments first, and then the shares. */
int stripes_of_member(const struct stripes *stripes, int rank, int member);
int stripes_rank(const struct stripes *stripes, int stripe, int member);

/* What a member holds for one of the owned regions. Segments shorter than their stripe's shares
 * count as padded with zeros. */
struct span stripes_span(const struct stripes *stripes, int stripe, int member,
                         enum region_id owned);

/* The size of a stripe's share of one owned region. It is 0 for a stripe that protects nothing. */
uint64_t stripes_share_bytes(const struct stripes *stripes, int stripe);

/* The size of a rank's `redundancy` region, and the bytes that a step's updates apply to it. */
uint64_t stripes_kept_bytes(const struct stripes *stripes, int rank);
uint64_t stripes_applied_bytes(const struct stripes *stripes, int rank);

/* What a segment is multiplied by, in GF(256), to make a member: 1 for the first share and
 * 2^segment for the second, as in RAID 6. */
uint8_t stripes_coefficient(const struct stripes *stripes, int member, int segment);
