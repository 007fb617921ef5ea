#include "comm/ps/redundancy_layout.h"

#include <isa-l/erasure_code.h>
#include <stdlib.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "memory/ecc/code.h"

/* Orders the ranks from `split` on by their number within their host, and then by rank, with a
 * counting sort. Returns the number of hosts. */
static int make_ring(struct stripes *stripes, const int *host_of, int ranks, int *scratch) {
  int first = stripes->split;
  int *within = stripes->positions, *counts = scratch, *starts = scratch + ranks;
  for (int rank = 0; rank < first; rank++)
    stripes->ring[rank] = stripes->positions[rank] = rank;
  for (int rank = first; rank < ranks; rank++) {
    within[rank] = counts[host_of ? host_of[rank] : 0]++;
    starts[within[rank] + 1]++;
  }
  int hosts = starts[1];
  for (int i = 0; i < ranks; i++)
    starts[i + 1] += starts[i];
  for (int rank = first; rank < ranks; rank++) {
    stripes->positions[rank] = first + starts[within[rank]]++;
    stripes->ring[stripes->positions[rank]] = rank;
  }
  return hosts;
}

void stripes_build(struct stripes *stripes, const struct shard_map *map, const int *host_of,
                   int most_data, int shares, bool has_spares) {
  size_t ranks = (size_t)mesh_real_ranks(&map->mesh);
  *stripes = (struct stripes){.map = map, .shares = shares};
  if (shares == 0)
    return;
  stripes->ring =
      heap_calloc(4 * ranks + 1, sizeof(int)); /* then the positions, and scratch space */
  stripes->positions = stripes->ring + ranks;
  stripes->split = map->mesh.servers > shares ? mesh_workers(&map->mesh) : 0;
  int hosts = make_ring(stripes, host_of, (int)ranks, stripes->positions + ranks);
  /* With too few servers for their own ring, most ranks own nothing, and wide stripes save
   * nothing. */
  int room = (hosts > 1 ? hosts : (int)ranks - stripes->split) - shares;
  if (map->mesh.virtual_peers && !has_spares)
    room = mesh_ranks(&map->mesh) - shares;
  if (room < 1 || (map->mesh.servers && !stripes->split))
    room = 1;
  stripes->data = room < most_data ? room : most_data;
}

void stripes_free(struct stripes *stripes) {
  free(stripes->ring);
  *stripes = (struct stripes){0};
}

/* The position `steps` further round the same ring. */
static int go_round(const struct stripes *stripes, int position, int steps) {
  int first = position < stripes->split ? 0 : stripes->split;
  int size =
      position < stripes->split ? stripes->split : mesh_real_ranks(&stripes->map->mesh) - first;
  return first + ((position - first + steps) % size + size) % size;
}

int stripes_of_member(const struct stripes *stripes, int rank, int member) {
  return go_round(stripes, stripes->positions[rank], -member);
}

int stripes_rank(const struct stripes *stripes, int stripe, int member) {
  return stripes->ring[go_round(stripes, stripe, member)];
}

static struct span segment_span(const struct stripes *stripes, int stripe, int segment,
                                enum region_id owned) {
  uint64_t granules =
      shards_owned_bytes(stripes->map, stripes_rank(stripes, stripe, segment)) / GRANULE_BYTES;
  uint64_t first = share_start(granules, (uint64_t)stripes->data, (uint64_t)segment);
  uint64_t end = share_start(granules, (uint64_t)stripes->data, (uint64_t)segment + 1);
  return (struct span){owned, first * GRANULE_BYTES, (end - first) * GRANULE_BYTES};
}

uint64_t stripes_share_bytes(const struct stripes *stripes, int stripe) {
  uint64_t longest = 0;
  for (int segment = 0; segment < stripes->data; segment++)
    longest = max_u64(longest, segment_span(stripes, stripe, segment, REGION_MASTER).bytes);
  return longest;
}

/* What a rank keeps for its first `shares` shares. */
static uint64_t kept_before(const struct stripes *stripes, int rank, int shares) {
  uint64_t bytes = 0;
  for (int share = 0; share < shares; share++)
    bytes += (uint64_t)stripes->map->owned_regions *
             stripes_share_bytes(stripes, stripes_of_member(stripes, rank, stripes->data + share));
  return bytes;
}

struct span stripes_span(const struct stripes *stripes, int stripe, int member,
                         enum region_id owned) {
  if (member < stripes->data)
    return segment_span(stripes, stripe, member, owned);
  uint64_t bytes = stripes_share_bytes(stripes, stripe);
  uint64_t start =
      kept_before(stripes, stripes_rank(stripes, stripe, member), member - stripes->data);
  return (struct span){REGION_REDUNDANCY, start + (uint64_t)(owned - REGION_MASTER) * bytes, bytes};
}

static int shares_held(const struct stripes *stripes, int rank) {
  return rank < mesh_real_ranks(&stripes->map->mesh) ? stripes->shares : 0;
}

uint64_t stripes_kept_bytes(const struct stripes *stripes, int rank) {
  return kept_before(stripes, rank, shares_held(stripes, rank));
}

uint64_t stripes_applied_bytes(const struct stripes *stripes, int rank) {
  uint64_t bytes = 0;
  for (int member = stripes->data; member < stripes->data + shares_held(stripes, rank); member++)
    for (int segment = 0; segment < stripes->data; segment++)
      bytes +=
          (uint64_t)stripes->map->owned_regions *
          segment_span(stripes, stripes_of_member(stripes, rank, member), segment, REGION_MASTER)
              .bytes;
  return bytes;
}

uint8_t stripes_coefficient(const struct stripes *stripes, int member, int segment) {
  uint8_t value = member >= stripes->data || member == segment;
  for (int i = 0; member > stripes->data && i < segment; i++)
    value = gf_mul(value, 2);
  return value;
}
