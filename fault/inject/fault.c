#include "fault/inject/fault.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"
#include "memory/ecc/code.h"

const char *const fault_kind_names[] = {
    "bit", "double",       "word",   "column", "row",  "bank", "multi-bank", "multi-rank", "chip",
    "pin", "intermittent", "poison", "kill",   "hang", "slow", "compute",    "message",    NULL};
const char *const outcome_names[] = {"corrected",   "recovered", "fatal",        "silent",
                                     "overwritten", "latent",    "not_injected", NULL};
const char *const fault_class_names[] = {"masked", "ce", "due", "sdc", NULL};

bool fault_is_of_memory(int kind) {
  return kind >= FAULT_BIT && kind <= FAULT_POISON;
}

bool fault_is_of_process(int kind) {
  return kind >= FAULT_KILL && kind <= FAULT_SLOW;
}

bool fault_is_in_flight(int kind) {
  return kind == FAULT_COMPUTE || kind == FAULT_MESSAGE;
}

bool fault_can_be_permanent(int kind) {
  return kind < FAULT_POISON || kind == FAULT_SLOW || kind == FAULT_COMPUTE;
}

int fault_compare_times(const void *left, const void *right) {
  const struct fault *a = left;
  const struct fault *b = right;
  if (a->step != b->step)
    return COMPARE(a->step, b->step);
  return a->progress != b->progress ? COMPARE(a->progress, b->progress) : COMPARE(a->id, b->id);
}

enum fault_class fault_class_of(enum outcome outcome, bool stopped) {
  static const enum fault_class classes[OUTCOME_COUNT] = {
      [OUTCOME_CORRECTED] = CLASS_CE,       [OUTCOME_RECOVERED] = CLASS_DUE,
      [OUTCOME_FATAL] = CLASS_DUE,          [OUTCOME_SILENT] = CLASS_SDC,
      [OUTCOME_OVERWRITTEN] = CLASS_MASKED, [OUTCOME_LATENT] = CLASS_MASKED,
      [OUTCOME_NOT_INJECTED] = CLASS_NONE};
  if (outcome == OUTCOME_SILENT && stopped)
    return CLASS_DUE;
  return (unsigned)outcome < OUTCOME_COUNT ? classes[outcome] : CLASS_NONE;
}

static bool has_region(int kind) {
  return !fault_is_of_process(kind) && kind != FAULT_COMPUTE;
}

static const char *pass_name(const struct fault_record *record) {
  if (record->fault.site == SITE_OPTIMIZER)
    return "update";
  return record->history.pass == PASS_FORWARD ? "forward" : "backward";
}

/* The fields that only some kinds have. */
static void put_kind_fields(json_t *line, const struct fault_record *record) {
  const struct fault *fault = &record->fault;
  bool struck = isfinite(record->history.struck_s);
  if (fault->kind == FAULT_SLOW)
    json_put(line, "delay_s", json_figure(clock_seconds(fault->delay_ns)));
  if (fault->kind == FAULT_INTERMITTENT)
    json_put(line, "duty", json_figure(fault->duty));
  if (fault->kind == FAULT_COMPUTE) {
    json_put(line, "site", json_text(site_names[fault->site]));
    json_put(line, "pass", json_text(struck ? pass_name(record) : NULL));
  }
  if (fault_is_in_flight(fault->kind)) {
    json_put(line, "value_before", json_figure(struck ? record->history.value_before : NAN));
    json_put(line, "value_after", json_figure(struck ? record->history.value_after : NAN));
  }
}

json_t *fault_to_json(const struct fault_record *record) {
  const struct fault *fault = &record->fault;
  const struct fault_history *history = &record->history;
  json_t *line = json_object();
  json_t *bits = json_array();
  bool placed = fault->bit_count > 0;
  for (int i = 0; i < fault->bit_count; i++)
    json_array_append_new(bits, json_integer(fault->bits[i]));
  json_put(line, "id", json_hex(fault->id));
  json_put(line, "kind", json_text(fault_kind_names[fault->kind]));
  json_put(line, "permanent", json_boolean(fault->permanent));
  json_put(line, "aimed", json_boolean(fault->aimed));
  json_put(line, "rank", json_integer(fault->rank));
  json_put(line, "region", json_text(has_region(fault->kind) ? region_names[fault->region] : NULL));
  json_put(line, "tensor", json_text(fault->tensor));
  json_put(line, "index", placed && fault->index >= 0 ? json_integer(fault->index) : json_null());
  json_put(line, "offset", placed ? json_count(fault->offset) : json_null());
  json_put(line, "bits", bits);
  json_put(line, "word_bytes", placed ? json_count(fault->word_bytes) : json_null());
  json_put(line, "chip",
           placed && fault_is_of_memory(fault->kind) ? json_integer(fault->chip) : json_null());
  if (fault->lanes)
    json_put(line, "lanes", json_integer(fault->lanes));
  json_put(line, "step", json_count(fault->step));
  json_put(line, "progress",
           isfinite(history->struck_s) ? json_figure(fault->progress) : json_null());
  put_kind_fields(line, record);
  json_put(line, "t_struck_s", json_figure(history->struck_s));
  json_put(line, "t_detected_s", json_figure(history->detected_s));
  json_put(line, "detector", json_text(history->detector));
  json_put(line, "outcome", json_text(outcome_names[record->outcome]));
  json_put(line, "words_corrected", json_count(history->corrected));
  json_put(line, "words_detected", json_count(history->detected));
  json_put(line, "words_silent", json_count(history->silent));
  json_put(line, "borrowers_reached", json_count(history->readers));
  json_put(line, "collided", json_boolean(history->collided));
  return line;
}

json_t *fault_to_journal_json(const struct fault_record *record, uint64_t epoch, bool open) {
  const struct fault *fault = &record->fault;
  json_t *line = fault_to_json(record);
  json_put(line, "journal",
           json_pack("{sb so so}", "open", open, "epoch", json_count(epoch), "used_step",
                     json_count(record->used_step)));
  if (fault->permanent) {
    json_put(line, "journal.address", json_count(fault->address));
    json_put(line, "journal.wrong", json_integer(fault->wrong[0] | fault->wrong[1] << 1));
  }
  return line;
}

static bool is_within(const json_t *value, json_int_t least, json_int_t most) {
  return json_is_integer(value) && json_integer_value(value) >= least &&
         json_integer_value(value) <= most;
}

const char *fault_from_json(const json_t *line, struct fault *fault) {
  const json_t *bits = json_at(line, "bits");
  int kind = text_find(fault_kind_names, json_text_at(line, "kind"));
  bool process = fault_is_of_process(kind);
  int region =
      has_region(kind) ? text_find(region_names, json_text_at(line, "region")) : REGION_WEIGHTS;
  int site = kind == FAULT_COMPUTE ? text_find(site_names, json_text_at(line, "site")) : 0;
  double duty = kind == FAULT_INTERMITTENT ? json_figure_at(line, "duty") : 0;
  double delay_s = kind == FAULT_SLOW ? json_figure_at(line, "delay_s") : 0;
  bool delay_valid = delay_s >= 0 && delay_s <= 1e6;
  uint64_t wrong = json_count_at(line, "journal.wrong");
  char *end = NULL;
  *fault = (struct fault){.id = strtoull(json_text_at(line, "id"), &end, 16),
                          .kind = kind,
                          .region = region,
                          .permanent = json_is_true(json_at(line, "permanent")),
                          .aimed = json_is_true(json_at(line, "aimed")),
                          .step = json_count_at(line, "step"),
                          .progress = json_figure_at(line, "progress"),
                          .rank = (int)json_count_at(line, "rank"),
                          .offset = json_count_at(line, "offset"),
                          .word_bytes = json_count_at(line, "word_bytes"),
                          .lanes = (int)json_count_at(line, "lanes"),
                          .address = json_count_at(line, "journal.address"),
                          .wrong = {wrong & 1, wrong & 2},
                          .delay_ns = clock_ns_of(delay_s),
                          .duty = duty,
                          .site = site,
                          .bit_count = process ? 0 : (int)json_array_size(bits)};
  bool bits_valid =
      fault->bit_count >= (kind == FAULT_DOUBLE ? 2 : 1) && fault->bit_count <= FAULT_MAX_BITS;
  int last_bit = 8 * (GRANULE_BYTES + MAX_CHECK_BYTES);
  if (fault_is_in_flight(kind)) { /* it is armed as its step begins, and its bit is of one value */
    fault->progress = 0;
    last_bit = 31;
  }
  for (int i = 0; bits_valid && i < fault->bit_count; i++) {
    bits_valid = is_within(json_array_get(bits, (size_t)i), 0, last_bit);
    fault->bits[i] = (int)json_integer_value(json_array_get(bits, (size_t)i));
  }
  const struct {
    const char *key;
    bool valid;
  } fields[] = {
      {"id", json_text_at(line, "id")[0] && !*end},
      {"kind", kind >= 0},
      {"region", region >= 0},
      {"site", site >= 0},
      {"duty", duty >= 0 && duty <= 1},
      {"permanent", fault->permanent ? fault_can_be_permanent(kind) : kind != FAULT_INTERMITTENT},
      {"step", is_within(json_at(line, "step"), 1, INT64_MAX)},
      {"progress", fault->progress >= 0 && fault->progress <= 1e6},
      {"rank", is_within(json_at(line, "rank"), 0, INT32_MAX)},
      {"lanes", !json_at(line, "lanes") || is_within(json_at(line, "lanes"), 1, 4)},
      {"delay_s", delay_valid},
      {"offset", process || is_within(json_at(line, "offset"), 0, INT64_MAX / 2)},
      {"word_bytes", process || is_within(json_at(line, "word_bytes"), 1, GRANULE_BYTES)},
      {"bits", process || bits_valid}};
  for (size_t i = 0; i < COUNT_OF(fields); i++)
    if (!fields[i].valid)
      return fields[i].key;
  return NULL;
}
