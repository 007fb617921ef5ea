/* Follows the training: the beginning and end of each step, and every access to a region. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "fault/inject/injector_internal.h"

static void observe(void *context, struct region *region, enum access_event moment, uint64_t offset,
                    uint64_t bytes, const uint8_t *delivered) {
  struct injector *injector = context;
  if (moment == AFTER_LOAD || moment == AFTER_STORE || moment == AFTER_CHECK) {
    ledger_observe(injector->options.ledger, region, moment, offset, bytes, delivered);
    /* Another rank may read shared weights before this rank does. */
    if (moment == AFTER_STORE && region->sharing == SHARING_WRITER)
      injector_apply_permanent(injector, region, offset, bytes);
    /* Only the training's own bytes count, so faults come at the same points under any policy. */
    if (moment != AFTER_CHECK && region->id != REGION_REDUNDANCY)
      injector->moved_bytes += bytes;
    return;
  }
  if (moment != BEFORE_CHECK && injector->moved_bytes >= injector->check_at_bytes)
    injector_strike_due(injector, false);
  if (moment == BEFORE_LOAD)
    injector_strike_aimed(injector, (struct span){region->id, offset, bytes});
  if (moment != BEFORE_STORE)
    injector_apply_permanent(injector, region, offset, bytes);
}

static void set_observer(struct injector *injector, region_observer *observer) {
  for (enum region_id id = 0; id < REGION_COUNT; id++) {
    injector_region(injector, id)->observer = observer;
    injector_region(injector, id)->observer_context = injector;
  }
}

bool injector_open(struct injector *injector, const struct injector_options *options,
                   struct error *error) {
  *injector = (struct injector){0};
  injector->cursors = calloc(options->source_count + 1, sizeof *injector->cursors);
  if (!injector->cursors)
    return fail_memory(error);
  injector->options = *options;
  json_incref(options->already_injected.ids);
  options->ledger->shared_ledger = options->shared_ledger;
  injector_arm_readers(injector);
  traffic_add_step(&injector->planned, options->partition, options->comm->rank);
  injector->planned_bytes = max_u64(1, traffic_useful_bytes(&injector->planned));
  injector_open_cursors(injector);
  return injector_plan_aimed(injector, error);
}

void injector_begin_step(struct injector *injector, uint64_t step) {
  injector->step = step;
  injector->options.ledger->step = step;
  injector_pause(injector);
  injector->began_ns = clock_now_ns();
  injector->moved_bytes = 0;
  memset(injector->loaded_bytes, 0, sizeof injector->loaded_bytes);
  injector_arm_aimed(injector);
  injector_apply_slowdowns(injector);
  injector_strike_due(injector, false);
  /* A step with no fault due and none open runs at full speed, with no observer. */
  bool idle = injector->check_at_bytes == UINT64_MAX &&
              injector->first_armed == injector->end_armed &&
              LIST_EMPTY(&injector->options.ledger->entries);
  set_observer(injector, idle ? NULL : observe);
  struct region *weights = injector_region(injector, REGION_WEIGHTS);
  if (weights->sharing == SHARING_READER && shared_ledger_is_armed(injector->options.shared_ledger))
    weights->observer = observe;
}

void injector_end_step(struct injector *injector) {
  injector_strike_unconditional(injector);
  injector->longest_step_ns =
      max_u64(injector->longest_step_ns, clock_now_ns() - injector->began_ns);
  injector_strike_due(injector, true);
  injector_miss_aimed(injector, injector->end_armed, true);
  /* A cache's traffic cannot be planned, so this step's traffic is the estimate for the next. */
  if (injector->options.partition->cached)
    injector->planned_bytes =
        max_u64(max_u64(1, traffic_useful_bytes(&injector->planned)), injector->moved_bytes);
  injector_pause(injector);
}

void injector_pause(struct injector *injector) {
  injector->check_at_bytes = UINT64_MAX;
  injector->end_armed = injector->first_armed;
}

void injector_close(struct injector *injector) {
  if (!injector->options.memory)
    return;
  injector_miss_aimed(injector, injector->aimed_count, false);
  set_observer(injector, NULL);
  injector_miss_traces(injector);
  json_decref(injector->options.already_injected.ids);
  free(injector->cursors);
  free(injector->permanent);
  free(injector->aimed);
  *injector = (struct injector){0};
}
