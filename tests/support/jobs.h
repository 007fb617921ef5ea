/* Small jobs drawn at random, across layouts, codes and redundancy. */
#pragma once

#include "tests/support/launch.h"

enum { STEPS = 6 };

struct random_job {
  int replicas, stages, servers;
  bool crc, cached;
  char training[512]; /* the keys that the digest depends on */
  char layout[1280];  /* those that it must not */
};

#define PICK(random, array) (array)[random_below(random, COUNT_OF(array))]

int between(struct random *random, int least, int most);
struct random_job draw_job(struct random *random);

int random_job_ranks(const struct random_job *drawn);

/* Adds a precision, any schedule and any placement, for a transformer. `may_replicate` is false for
 * jobs that cannot have the `replicated` placement. */
void draw_sharing(struct random *random, struct random_job *drawn, bool may_replicate);

/* Adds a cache, with any protocol that the job can have. */
void draw_cache(struct random *random, struct random_job *drawn, bool asynchronous);

bool can_bind_to_node_0(void);

/* Puts some regions on tiers of any kind. */
void draw_tiers(struct random *random, struct random_job *drawn);

/* A small `embedding` job, whose rows and blocks need not line up. It writes table.json. */
struct random_job draw_table_job(struct random *random);

/* One uncorrectable fault in each step, in the regions given, and under a correcting code single
 * bits at any time. It writes the entries of a `faults` list, without the brackets. */
void draw_recoverable_faults(struct random *random, const struct random_job *drawn,
                             const char *const *regions, size_t region_count, char *out,
                             size_t size);
