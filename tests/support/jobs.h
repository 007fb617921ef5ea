/* Small jobs drawn at random, across layouts, codes and redundancy. */
#ifndef TESTS_SUPPORT_JOBS_H
#define TESTS_SUPPORT_JOBS_H

#include "tests/support/launch.h"

enum { STEPS = 6 };

struct trial {
  int replicas, stages, servers;
  bool crc, cached;
  char training[512]; /* the keys that the digest depends on */
  char layout[1280];  /* those that it must not */
};

#define PICK(random, array) (array)[random_below(random, COUNT_OF(array))]

int between(struct random *random, int least, int most);
struct trial draw_trial(struct random *random);

int trial_ranks(const struct trial *trial);

/* Adds a precision, any schedule and any placement, for a transformer. `may_replicate` is false for
 * jobs that cannot have the `replicated` placement. */
void draw_sharing(struct random *random, struct trial *trial, bool may_replicate);

/* Adds a cache, with any protocol that the job can have. */
void draw_cache(struct random *random, struct trial *trial, bool asynchronous);

bool can_bind_to_node_0(void);

/* Puts some regions on tiers of any kind. */
void draw_tiers(struct random *random, struct trial *trial);

/* A small `embedding` job, whose rows and blocks need not line up. It writes table.json. */
struct trial draw_table_trial(struct random *random);

/* One uncorrectable fault in each step, in the regions given, and under a correcting code single
 * bits at any time. It writes the entries of a `faults` list, without the brackets. */
void draw_recoverable_faults(struct random *random, const struct trial *trial,
                             const char *const *regions, size_t region_count, char *out,
                             size_t size);

#endif
