#include "fault/inject/in_flight.h"

#include <stdlib.h>

#include "base/heap.h"
#include "base/random.h"
#include "comm/zero_copy.h"
#include "fault/inject/targets.h"
#include "workload/compute/real_work.h"

void in_flight_arm(struct in_flight_faults *in_flight, const struct fault *fault,
                   const struct tensor *tensor, uint64_t position) {
  struct armed_fault armed = {.fault = *fault, .tensor = tensor, .position = position};
  ARRAY_APPEND(in_flight->armed, in_flight->armed_count, armed);
}

static struct struck_fault *keep(struct struck_faults *faults, const struct fault *fault,
                                 struct ledger_entry *entry) {
  struct struck_fault struck = {.fault = *fault, .entry = entry};
  ARRAY_APPEND(faults->list, faults->count, struck);
  return &faults->list[faults->count - 1];
}

void in_flight_reload(struct in_flight_faults *in_flight, const struct fault *fault,
                      struct ledger_entry *entry) {
  keep(&in_flight->results, fault, entry);
}

/* A bfloat16 is the upper half of a float. */
static float value_at(const uint8_t *value, uint64_t bytes) {
  uint8_t whole[sizeof(float)] = {0};
  float result = 0;
  memcpy(whole + sizeof whole - bytes, value, bytes);
  memcpy(&result, whole, sizeof result);
  return result;
}

static void flip(const struct fault *fault, uint8_t *value) {
  value[fault->bits[0] / 8] ^= (uint8_t)(1U << fault->bits[0] % 8);
}

/* Flips the fault's bit for the first time, and opens its entry in the ledger. */
static struct ledger_entry *strike(struct in_flight_faults *in_flight, struct fault *fault,
                                   uint8_t *value, enum pass_kind pass) {
  fault->step = in_flight->step;
  float before = value_at(value, fault->word_bytes);
  flip(fault, value);
  struct fault_history history = {
      .value_before = before, .value_after = value_at(value, fault->word_bytes), .pass = pass};
  return ledger_strike_with(in_flight->ledger, fault, history);
}

/* Counts `amount` more towards an armed fault. If that reaches it, this gives how far into the
 * amount it lies. */
static bool reaches(struct armed_fault *armed, uint64_t amount, uint64_t *into) {
  *into = armed->position - armed->passed;
  armed->passed += amount;
  return *into < amount;
}

static struct fault disarm(struct in_flight_faults *in_flight, size_t index) {
  struct fault fault = in_flight->armed[index].fault;
  in_flight->armed[index] = in_flight->armed[--in_flight->armed_count];
  return fault;
}

/* Compute faults */

/* A value that the operation's caller would mask out is swapped for its mirror image. */
static uint8_t *output_value(const struct operation *operation, struct matrix output,
                             uint64_t index) {
  uint64_t row = index / output.columns;
  uint64_t column = index % output.columns;
  if (operation->is_causal && column > row)
    return (uint8_t *)&output.data[column * output.stride + row];
  return (uint8_t *)&output.data[row * output.stride + column];
}

static uint64_t index_of_bad_lane(const struct fault *fault, const struct operation *operation,
                                  bool is_repeat) {
  uint64_t values = operation->output.rows * operation->output.columns;
  return random_at(fault->id, 2 * operation->number + is_repeat) % values;
}

static void strike_result(struct in_flight_faults *in_flight, struct fault fault,
                          const struct operation *operation, uint64_t into) {
  uint64_t index = fault.permanent ? index_of_bad_lane(&fault, operation, false)
                                   : into / operation_depth(operation);
  fault.offset = in_flight->work[fault.site] + into;
  fault.index = -1;
  text_format(fault.tensor, sizeof fault.tensor, "%s",
              operation->tensor ? operation->tensor->name : "");
  struct ledger_entry *entry =
      strike(in_flight, &fault, output_value(operation, operation->output, index), operation->pass);
  keep(&in_flight->results, &fault, entry)->in_last_operation = true;
}

static void strike_armed_results(struct in_flight_faults *in_flight,
                                 const struct operation *operation) {
  uint64_t work = operation->output.rows * operation->output.columns * operation_depth(operation);
  for (size_t i = in_flight->armed_count; i-- > 0;) {
    struct armed_fault *armed = &in_flight->armed[i];
    uint64_t into = 0;
    bool counts = armed->fault.kind == FAULT_COMPUTE && armed->fault.site == operation->site &&
                  real_work_is_for(in_flight->partition->model, operation->tensor, armed->tensor);
    if (counts && reaches(armed, work, &into))
      strike_result(in_flight, disarm(in_flight, i), operation, into);
  }
  in_flight->work[operation->site] += work;
}

static void on_result(void *context, const struct operation *operation, struct matrix output,
                      bool is_repeat) {
  struct in_flight_faults *in_flight = context;
  for (size_t i = 0; i < in_flight->results.count; i++) {
    struct struck_fault *struck = &in_flight->results.list[i];
    if (!struck->fault.permanent || struck->fault.site != operation->site)
      continue;
    uint64_t index = index_of_bad_lane(&struck->fault, operation, is_repeat);
    flip(&struck->fault, output_value(operation, output, index));
    struck->in_last_operation = true;
  }
  if (!is_repeat)
    strike_armed_results(in_flight, operation);
}

static void on_end(void *context, bool kept) {
  struct in_flight_faults *in_flight = context;
  struct struck_faults *results = &in_flight->results;
  for (size_t i = results->count; i-- > 0;) {
    struct struck_fault *struck = &results->list[i];
    if (struck->in_last_operation)
      ledger_record_wrong_value(in_flight->ledger, struck->entry, !kept);
    struck->in_last_operation = false;
    if (struck->fault.permanent)
      continue;
    ledger_release(in_flight->ledger, struck->entry);
    *struck = results->list[--results->count];
  }
}

static bool is_in_optimizer(const struct fault *fault) {
  return fault->kind == FAULT_COMPUTE && fault->site == SITE_OPTIMIZER;
}

static bool watches_optimizer(const void *context) {
  const struct in_flight_faults *in_flight = context;
  for (size_t i = 0; i < in_flight->armed_count; i++)
    if (is_in_optimizer(&in_flight->armed[i].fault))
      return true;
  for (size_t i = 0; i < in_flight->results.count; i++)
    if (is_in_optimizer(&in_flight->results.list[i].fault))
      return true;
  return false;
}

static const struct result_observer result_observer = {on_result, on_end, watches_optimizer};

/* Message faults */

/* Weights that are pulled lie in the worker's copy, and are used only when its passes run. */
static void strike_payload(struct in_flight_faults *in_flight, struct fault fault, uint8_t *payload,
                           uint64_t into) {
  fault.index = -1;
  struct ledger_entry *entry =
      strike(in_flight, &fault, payload + into - into % fault.word_bytes, 0);
  if (fault.region == REGION_WEIGHTS && partition_has_resident_weights(in_flight->partition)) {
    keep(&in_flight->weights, &fault, entry);
    return;
  }
  ledger_record_wrong_value(in_flight->ledger, entry, false);
  ledger_release(in_flight->ledger, entry);
}

static void on_message(void *context, struct message *message, int peer, enum tag tag) {
  struct in_flight_faults *in_flight = context;
  for (size_t i = in_flight->armed_count; i-- > 0;) {
    struct armed_fault *armed = &in_flight->armed[i];
    uint64_t into = 0;
    bool counts =
        armed->fault.kind == FAULT_MESSAGE && armed->fault.region == targets_region_of_message(tag);
    if (!counts || !reaches(armed, message->bytes, &into))
      continue;
    armed->fault.offset = armed->position;
    strike_payload(in_flight, disarm(in_flight, i),
                   zero_copy_own_payload(in_flight->comm, message, peer), into);
  }
}

/* Steps */

static void set_watching(struct in_flight_faults *in_flight, bool watching) {
  in_flight->arithmetic->observer = watching ? &result_observer : NULL;
  in_flight->arithmetic->observer_context = in_flight;
  in_flight->comm->on_message = watching ? on_message : NULL;
  in_flight->comm->message_context = in_flight;
}

void in_flight_begin_step(struct in_flight_faults *in_flight, uint64_t step) {
  in_flight->step = step;
  in_flight->work[SITE_OPTIMIZER] = 0;
  for (size_t i = 0; i < in_flight->armed_count; i++)
    in_flight->armed[i].passed = 0;
  set_watching(in_flight, in_flight->armed_count + in_flight->results.count > 0);
}

void in_flight_begin_pull(struct in_flight_faults *in_flight) {
  while (in_flight->weights.count > 0)
    ledger_release(in_flight->ledger, in_flight->weights.list[--in_flight->weights.count].entry);
}

/* Passes that halted early start their count again, so that a position means the same each time. */
void in_flight_begin_passes(struct in_flight_faults *in_flight) {
  for (enum site site = 0; site < SITE_OPTIMIZER; site++)
    in_flight->work[site] = 0;
  for (size_t i = 0; i < in_flight->armed_count; i++)
    if (!is_in_optimizer(&in_flight->armed[i].fault))
      in_flight->armed[i].passed = 0;
  for (size_t i = 0; i < in_flight->weights.count; i++)
    ledger_record_wrong_value(in_flight->ledger, in_flight->weights.list[i].entry, false);
}

static void miss_armed(struct in_flight_faults *in_flight) {
  while (in_flight->armed_count > 0) {
    struct fault fault = disarm(in_flight, 0);
    fault.bit_count = 0;
    ledger_not_injected(in_flight->ledger, &fault, true);
  }
}

void in_flight_end_step(struct in_flight_faults *in_flight) {
  miss_armed(in_flight);
  in_flight_begin_pull(in_flight);
  set_watching(in_flight, false);
}

void in_flight_forget(struct in_flight_faults *in_flight) {
  in_flight->results.count = in_flight->weights.count = 0;
}

void in_flight_close(struct in_flight_faults *in_flight) {
  miss_armed(in_flight);
  set_watching(in_flight, false);
  free(in_flight->armed);
  free(in_flight->results.list);
  free(in_flight->weights.list);
}
