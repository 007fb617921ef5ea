#include "cli/job_faults.h"

#include <inttypes.h>
#include <stdlib.h>

bool job_open_faults(struct job *job, struct error *error) {
  const struct scenario *scenario = job->scenario;
  size_t late = 0;
  job->sources = calloc(scenario->fault_count + 1, sizeof *job->sources);
  if (!job->sources)
    return fail_memory(error);
  for (size_t i = 0; i < scenario->fault_count; i++) {
    if (!source_open(&job->sources[job->source_count++], &scenario->faults[i], &job->partition,
                     &job->dram, error)) {
      scenario_blame_fault(scenario, i, error);
      return false;
    }
    if (scenario->faults[i].step > (int64_t)scenario->steps && late++ == 0)
      job_warn(job,
               "faults.%zu is aimed at step %" PRId64
               ", after the last, so it will not be injected",
               i, scenario->faults[i].step);
  }
  return true;
}
