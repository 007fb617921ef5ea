/* Stands in for the ranks of a job that are not run. They are the ranks from `comm->ranks` on.
 *
 * What is sent to a virtual peer is read once, as a network card would read it, and dropped. What
 * one sends is written into the receiver's buffer. Those values depend only on the seed, the step,
 * the sender and what they stand for, so a replay or a refetch gets the same bits again. */
#pragma once

#include <stdint.h>

struct virtual_peers {
  uint64_t seed;
  uint64_t link_free_ns;      /* when the modelled link will have delivered all that they sent */
  volatile uint64_t checksum; /* of what they were sent; it keeps the reads from being removed */
};

/* What a message's values stand for: the bytes from `offset` on of one of the buffers that its
 * sender has in a step, under its tag. */
struct payload_source {
  uint64_t buffer, offset;
};

void virtual_peers_read(struct virtual_peers *peers, const void *data, uint64_t bytes);

/* Writes values that are finite and of moderate size, whether they are read as fp32 or as bf16.
 * `stream` is a hash of the step, the sender and the tag. */
void virtual_peers_write(const struct virtual_peers *peers, uint64_t stream,
                         struct payload_source source, void *out, uint64_t bytes);
