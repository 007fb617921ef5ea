/* Puts the detectors that check single operations round a rank's arithmetic, and keeps what they
 * find and the time that they take. */
#pragma once

#include "fault/detect/abft.h"
#include "fault/detect/detector.h"
#include "fault/detect/operation_log.h"
#include "fault/detect/redundant.h"
#include "workload/compute/real_work.h"

/* The first operation that failed a detector's check. */
struct operation_alarm {
  bool raised;
  enum site site;
  const struct tensor *tensor;
  uint64_t number;
  uint64_t output_hash;
  int cpu; /* that the rank was on */
};

/* What the checks have found since they were last cleared. */
struct operation_findings {
  struct operation_alarm alarms[DETECTOR_COUNT];
  bool proved_wrong; /* a result was wrong beyond any doubt about rounding */
};

struct operation_checks {
  struct detect_options options;
  const uint64_t *step;
  struct abft abft;
  struct redundant redundant;

  /* While an alarm is being traced, the log to add to. Every operation of the passes is then
   * computed twice, whatever the options say. */
  struct operation_log *log;

  struct operation_findings findings;
  uint64_t spent_ns[DETECTOR_COUNT];
};

/* Its context is a struct operation_checks. */
extern const struct operation_checker operation_checker;

struct operation_checks_options {
  struct detect_options detect;
  const uint64_t *step;
  uint64_t seed;
  const struct kernels *kernels;
  struct operation_limits limits;
};

void operation_checks_allocate(struct operation_checks *checks,
                               const struct operation_checks_options *options, struct arena *arena);
