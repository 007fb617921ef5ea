/* Small jobs drawn at random, across layouts, codes and redundancy. */
#ifndef TESTS_JOBS_H
#define TESTS_JOBS_H

#include "tests/launch.h"

enum { STEPS = 6 };

struct trial {
  int replicas, stages;
  bool crc;
  char training[512]; /* the keys that the digest depends on */
  char layout[256];   /* those that it must not */
};

#define PICK(random, array) (array)[random_below(random, COUNT_OF(array))]

int between(struct random *random, int least, int most);
struct trial draw_trial(struct random *random);

#endif
