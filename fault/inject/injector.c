#include "fault/inject/injector.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"
#include "fault/inject/arrivals.h"
#include "fault/inject/placement.h"
#include "fault/inject/poison.h"
#include "fault/inject/process_faults.h"

enum { CLOCK_EVERY_BYTES = 64 * 1024 }; /* reading the clock at every span would slow the run */

/* How far this run has got through a source. */
struct feed {
  const struct source *source;
  struct arrivals arrivals;
  size_t next_scripted;
  uint64_t key;
};

/* An aimed fault. It waits for a load that touches `watched`, or, if that is empty, for the load
 * that brings the region's total for the step past `after_bytes`. */
struct shot {
  struct fault fault;
  const struct fault_spec *spec;
  struct random random;
  struct span watched;
  uint64_t after_bytes;
};

static struct region *region_of(const struct injector *injector, enum region_id id) {
  return &injector->options.memory->regions[id];
}

static struct placement placement_in(const struct injector *injector, enum region_id id) {
  return (struct placement){region_of(injector, id), &injector->options.extents[id],
                            injector->options.dram};
}

/* And has not been dealt with by an earlier process. */
static bool is_ours(const struct injector *injector, const struct fault *fault) {
  char id[24];
  return fault->rank == injector->options.rank &&
         !(json_object_size(injector->options.arrived.ids) > 0 &&
           text_format(id, sizeof id, "%016" PRIx64, fault->id) &&
           json_object_get(injector->options.arrived.ids, id));
}

/* Starts fault number `serial` of a source, as far as its rank and region. */
static struct fault draw_fault(const struct feed *feed, uint64_t serial, struct random *random) {
  const struct source *source = feed->source;
  struct fault fault = {.id = random_at(feed->key, serial),
                        .kind = source->spec->kind,
                        .permanent = source->spec->permanent,
                        .delay_ns = source->spec->delay_ns};
  *random = (struct random){fault.id, 0};
  fault.rank = targets_draw_rank(&source->targets, random, &fault.region);
  if (source->table.total > 0)
    fit_table_draw(&source->table, random, &fault);
  return fault;
}

static void take_page(struct injector *injector, const struct fault *fault,
                      struct ledger_entry *entry) {
  struct ledger *ledger = injector->options.ledger;
  struct region *region = region_of(injector, fault->region);
  uint64_t page = fault->offset - fault->offset % PAGE_BYTES;
  bool known = true;
  for (uint64_t at = page; at < min_u64(region->bytes, page + PAGE_BYTES);
       at += region->code->word_bytes)
    known &= ledger_taint(ledger, entry, region, at);
  if (known && !poison_page(region->data + page))
    error_set(&ledger->journal.error, CODE_SYSTEM, "the kernel would not poison a page");
}

static void flip_cells(struct injector *injector, const struct footprint *footprint) {
  struct ledger *ledger = injector->options.ledger;
  const struct fault *fault = &footprint->fault;
  if (fault->kind <= FAULT_WORD) {
    footprint_apply(footprint, ledger, region_of(injector, fault->region), fault->offset,
                    fault->word_bytes);
    return;
  }
  for (enum region_id id = 0; id < REGION_COUNT; id++) {
    struct region *region = region_of(injector, id);
    for (uint64_t at = 0; at < region->bytes; at += MIB) {
      footprint_apply(footprint, ledger, region, at, min_u64(MIB, region->bytes - at));
      comm_beat(injector->options.comm);
    }
  }
}

static void keep_stuck(struct injector *injector, const struct footprint *footprint) {
  struct footprint *stuck = array_grow(injector->stuck, injector->stuck_count, sizeof *stuck);
  if (!stuck) {
    error_set(&injector->options.ledger->journal.error, CODE_SYSTEM, "out of memory for faults");
    return;
  }
  injector->stuck = stuck;
  stuck[injector->stuck_count++] = *footprint;
}

static void strike(struct injector *injector, struct fault *fault) {
  const struct injector_options *options = &injector->options;
  fault->step = injector->step;
  fault->progress = (double)injector->moved_bytes / (double)injector->planned_bytes;
  footprint_settle(fault, options->dram, region_of(injector, fault->region), options->ledger);
  struct ledger_entry *entry = ledger_strike(options->ledger, fault);
  struct footprint footprint = footprint_of(fault, options->dram, entry);
  if (!entry)
    return;
  /* Unless it is in the journal, a kill would come again in every launch. */
  if (fault_is_of_process(fault->kind) && options->ledger->journal.error.code == CODE_OK)
    process_strike(fault, options->comm);
  if (fault->permanent) {
    keep_stuck(injector, &footprint);
    return;
  }
  if (fault->kind == FAULT_POISON)
    take_page(injector, fault, entry);
  else if (!fault_is_of_process(fault->kind))
    flip_cells(injector, &footprint);
  ledger_release(options->ledger, entry);
}

static void arrive(struct injector *injector, const struct feed *feed) {
  struct random random;
  struct fault fault = draw_fault(feed, feed->arrivals.serial, &random);
  if (!is_ours(injector, &fault))
    return;
  struct placement placement = placement_in(injector, fault.region);
  if (!fault_is_of_process(fault.kind))
    place_anywhere(&placement, &fault, &feed->source->targets, &random);
  ledger_plan(injector->options.ledger, &fault, false);
  strike(injector, &fault);
}

/* Takes the next fault of a script. One from a log is placed by its address alone, so that repeats
 * strike the same cell. */
static void play_scripted(struct injector *injector, struct feed *feed, bool in_time) {
  const struct source *source = feed->source;
  struct fault fault = source->script.faults[feed->next_scripted++];
  struct random random = {random_at(feed->key, fault.offset), 0};
  bool logged = source->spec->log.text[0];
  if (logged) {
    fault.id = random_at(feed->key, feed->next_scripted);
    fault.rank = targets_draw_rank(&source->targets, &random, &fault.region);
  } else if (fault.region == REGION_WEIGHTS && !fault_is_of_process(fault.kind)) {
    fault.rank = partition_lender(injector->options.partition, fault.rank);
  }
  if (!is_ours(injector, &fault))
    return;
  struct placement placement = placement_in(injector, fault.region);
  if (logged)
    place_in_value(&placement, &fault,
                   targets_draw_value(&source->targets, placement.extents, &random),
                   source->spec->bit, &random);
  ledger_plan(injector->options.ledger, &fault, false);
  if (in_time &&
      (logged || fault_is_of_process(fault.kind) || place_as_before(&placement, &fault))) {
    strike(injector, &fault);
    return;
  }
  fault.bit_count = 0;
  ledger_miss(injector->options.ledger, &fault, in_time);
}

/* Plays the script up to now, and returns when in this step its next fault is due. */
static uint64_t take_scripted(struct injector *injector, struct feed *feed, bool step_is_over) {
  const struct script *script = &feed->source->script;
  while (feed->next_scripted < script->count &&
         script->faults[feed->next_scripted].step <= injector->step) {
    uint64_t due_bytes = (uint64_t)fmin(0x1p62, round(script->faults[feed->next_scripted].progress *
                                                      (double)injector->planned_bytes));
    if (due_bytes > injector->moved_bytes && !step_is_over)
      return due_bytes;
    play_scripted(injector, feed, true);
  }
  return UINT64_MAX;
}

/* How soon a fault by the clock must be for this step to watch for it. Should the step outlast
 * this, the fault comes at its end. */
static double horizon_s(const struct injector *injector) {
  return injector->longest_step_ns ? 4 * clock_seconds(injector->longest_step_ns) : 3600;
}

/* Strikes all that have arrived by now, and sets the next look. */
static void take_arrivals(struct injector *injector, bool step_is_over) {
  double progress =
      step_is_over ? 1 : fmin(1, (double)injector->moved_bytes / (double)injector->planned_bytes);
  double step_start = (double)(injector->step - 1);
  uint64_t now_ns = clock_now_ns() - injector->options.ledger->origin_ns;
  double now_s = clock_seconds(now_ns);
  injector->ended_clock_ns = step_is_over ? now_ns : injector->ended_clock_ns;
  injector->check_at_bytes = UINT64_MAX;
  for (size_t i = 0; i < injector->options.source_count; i++) {
    struct arrivals *arrivals = &injector->feeds[i].arrivals;
    for (; arrivals->next <= (arrivals->by_clock ? now_s : step_start + progress);
         arrivals_advance(arrivals))
      arrive(injector, &injector->feeds[i]);
    uint64_t due_bytes = take_scripted(injector, &injector->feeds[i], step_is_over);
    if (arrivals->by_clock && arrivals->next <= now_s + horizon_s(injector))
      due_bytes = injector->moved_bytes + CLOCK_EVERY_BYTES;
    else if (!arrivals->by_clock && arrivals->next <= step_start + 1)
      due_bytes = (uint64_t)((arrivals->next - step_start) * (double)injector->planned_bytes);
    injector->check_at_bytes = min_u64(injector->check_at_bytes, due_bytes);
  }
}

/* The offset that a shot strikes if this load is the one it waits for, otherwise UINT64_MAX. */
static uint64_t sight(const struct injector *injector, struct shot *shot, struct span load) {
  uint64_t before = injector->loaded_bytes[load.region];
  if (shot->fault.region != load.region)
    return UINT64_MAX;
  if (shot->watched.bytes == 0)
    return shot->after_bytes < before + load.bytes ? load.offset + shot->after_bytes - before
                                                   : UINT64_MAX;
  uint64_t first = max_u64(load.offset, shot->watched.offset);
  uint64_t end = min_u64(load.offset + load.bytes, shot->watched.offset + shot->watched.bytes);
  return first < end ? first + random_below(&shot->random, end - first) : UINT64_MAX;
}

/* The value at `offset`. If that is padding, one drawn from those before it in the same load. */
static uint64_t value_near(const struct injector *injector, struct span load, uint64_t offset,
                           struct random *random) {
  const struct extents *extents = &injector->options.extents[load.region];
  const struct extent *extent = extents_find(extents, offset);
  uint64_t first = max_u64(load.offset, extent->offset);
  uint64_t end = extent->offset + extent->elements * extents->element_bytes;
  if (offset >= end)
    offset = first < end ? first + random_below(random, end - first) : end - 1;
  return offset - offset % extents->element_bytes;
}

static void fire_shots(struct injector *injector, struct span load) {
  for (size_t i = injector->first_armed; i < injector->end_armed; i++) {
    uint64_t offset = sight(injector, &injector->shots[i], load);
    if (offset == UINT64_MAX)
      continue;
    struct shot shot = injector->shots[i];
    injector->shots[i] = injector->shots[injector->first_armed++];
    offset = value_near(injector, load, offset, &shot.random);
    struct placement placement = placement_in(injector, load.region);
    if (!fault_is_of_process(shot.fault.kind))
      place_in_value(&placement, &shot.fault, offset, shot.spec->bit, &shot.random);
    strike(injector, &shot.fault);
  }
  injector->loaded_bytes[load.region] += load.bytes;
}

static void hold_stuck(struct injector *injector, struct region *region, uint64_t offset,
                       uint64_t bytes) {
  for (size_t i = 0; i < injector->stuck_count; i++)
    if (injector->stuck[i].fault.kind != FAULT_SLOW)
      footprint_apply(&injector->stuck[i], injector->options.ledger, region, offset, bytes);
}

static void observe(void *context, struct region *region, enum moment moment, uint64_t offset,
                    uint64_t bytes, const uint8_t *delivered) {
  struct injector *injector = context;
  struct ledger *ledger = injector->options.ledger;
  if (moment == AFTER_LOAD || moment == AFTER_STORE || moment == AFTER_CHECK) {
    ledger_observe(ledger, region, moment, offset, bytes, delivered);
    if (moment == AFTER_STORE &&
        region->sharing == SHARING_WRITER) /* a borrower may read it first */
      hold_stuck(injector, region, offset, bytes);
    /* Only the training's own bytes count, so that faults come at the same points under any policy.
     */
    injector->moved_bytes += moment == AFTER_CHECK || region->id == REGION_REDUNDANCY ? 0 : bytes;
    return;
  }
  if (moment != BEFORE_CHECK && injector->moved_bytes >= injector->check_at_bytes)
    take_arrivals(injector, false);
  if (moment == BEFORE_LOAD)
    fire_shots(injector, (struct span){region->id, offset, bytes});
  if (moment != BEFORE_STORE)
    hold_stuck(injector, region, offset, bytes);
}

/* Whether a step reads only some rows of this tensor, so that a drawn one might never be loaded. */
static bool is_looked_up(const struct injector *injector, enum region_id region,
                         const struct tensor *tensor) {
  const struct partition *partition = injector->options.partition;
  const struct mesh *mesh = &partition->shards.mesh;
  bool has_head = mesh_place(mesh, injector->options.comm->rank).stage == mesh->stages - 1;
  bool is_head = has_head && tensor == partition->model->tensors && partition->model->shape.tied;
  return region == REGION_WEIGHTS && tensor && tensor->form == FORM_TABLE && !is_head;
}

/* What a step is sure to load of a region. Half of an embedding table's loads are for adds, which
 * may be made elsewhere. An owner that takes pushes as they come does so in no step of its own, and
 * may get through only some of them in this one. */
static uint64_t surely_loaded(const struct injector *injector, enum region_id region) {
  const struct partition *partition = injector->options.partition;
  uint64_t planned = injector->planned.loaded[region];
  if (model_is_embedding(partition->model) && region == REGION_WEIGHTS)
    return planned / 2;
  bool pushed = partition->delivery.asynchronous && region_is_owned(region);
  return planned / (pushed ? 2 * (uint64_t)partition->shards.mesh.replicas : 1);
}

static void aim(const struct injector *injector, const struct targets *targets, struct shot *shot) {
  enum region_id region = shot->fault.region;
  const struct extents *extents = &injector->options.extents[region];
  if (!targets_are_values(targets)) {
    shot->after_bytes = random_below(&shot->random, surely_loaded(injector, region));
    if (surely_loaded(injector, region) == 0)
      shot->watched = (struct span){region, 0, region_of(injector, region)->bytes};
    return;
  }
  uint64_t offset = targets_draw_value(targets, extents, &shot->random);
  const struct extent *extent = extents_find(extents, offset);
  text_format(shot->fault.tensor, sizeof shot->fault.tensor, "%s",
              extent->tensor ? extent->tensor->name : "");
  shot->watched =
      shot->spec->index < 0 && is_looked_up(injector, region, extent->tensor)
          ? (struct span){region, extent->offset, extent->elements * extents->element_bytes}
          : (struct span){region, offset, extents->element_bytes};
}

static bool add_shots(struct injector *injector, const struct feed *feed, struct error *error) {
  const struct source *source = feed->source;
  const struct fault_spec *spec = source->spec;
  uint64_t count = spec->count < 0 || injector->options.single ? 1 : (uint64_t)spec->count;
  struct shot *shots = realloc(injector->shots, (injector->shot_count + count + 1) * sizeof *shots);
  if (!shots)
    return fail_memory(error);
  injector->shots = shots;
  for (uint64_t serial = 0; serial < count && (uint64_t)spec->step > injector->options.arrived.step;
       serial++) {
    struct shot shot = {.spec = spec};
    shot.fault = draw_fault(feed, serial, &shot.random);
    if (!is_ours(injector, &shot.fault))
      continue;
    shot.fault.aimed = true;
    shot.fault.step = (uint64_t)spec->step;
    aim(injector, &source->targets, &shot);
    ledger_plan(injector->options.ledger, &shot.fault, true);
    shots[injector->shot_count++] = shot;
  }
  return true;
}

static int by_step(const void *left, const void *right) {
  const struct fault *a = &((const struct shot *)left)->fault;
  const struct fault *b = &((const struct shot *)right)->fault;
  return a->step != b->step ? (a->step > b->step) - (a->step < b->step)
                            : (a->id > b->id) - (a->id < b->id);
}

static bool open_feed(struct injector *injector, size_t index, struct error *error) {
  const struct injector_options *options = &injector->options;
  const struct source *source = &options->sources[index];
  struct feed *feed = &injector->feeds[index];
  bool aimed = source->spec->step >= 0;
  int64_t count = aimed || source_is_scripted(source) ? 0
                  : options->single                   ? 1
                                                      : source->spec->count;
  /* A campaign's one source is drawn anew for each trial, by the trial's own seed. */
  uint64_t subject = options->single ? 0 : source->spec->subject;
  struct arrivals *arrivals = &feed->arrivals;
  *feed =
      (struct feed){.source = source, .key = random_key(options->seed, PURPOSE_FAULTS, subject)};
  arrivals_start(arrivals, options->single ? (struct rate){0} : source->rate, count,
                 random_key(options->seed, PURPOSE_ARRIVALS, subject), source->spec->spread);
  while (arrivals->next <= (arrivals->by_clock ? clock_seconds(options->arrived.clock_ns)
                                               : (double)options->arrived.step))
    arrivals_advance(arrivals);
  while (feed->next_scripted < source->script.count &&
         source->script.faults[feed->next_scripted].step <= options->arrived.step)
    feed->next_scripted++;
  return !aimed || add_shots(injector, feed, error);
}

static void arm_board(const struct injector *injector) {
  if (region_of(injector, REGION_WEIGHTS)->sharing == SHARING_WRITER)
    board_arm(injector->options.board,
              injector->options.source_count > 0 || injector->stuck_count > 0);
}

bool injector_open(struct injector *injector, const struct injector_options *options,
                   struct error *error) {
  *injector = (struct injector){
      .options = *options, .feeds = calloc(options->source_count + 1, sizeof *injector->feeds)};
  bool ok = injector->feeds || fail_memory(error);
  json_incref(options->arrived.ids);
  options->ledger->board = options->board;
  arm_board(injector);
  traffic_add_step(&injector->planned, options->partition, options->comm->rank);
  injector->planned_bytes = max_u64(1, traffic_useful_bytes(&injector->planned));
  for (size_t i = 0; ok && i < options->source_count; i++)
    ok = open_feed(injector, i, error);
  if (injector->shots)
    qsort(injector->shots, injector->shot_count, sizeof *injector->shots, by_step);
  return ok;
}

static bool revive(void *context, const struct fault_record *record, struct error *error) {
  struct injector *injector = context;
  struct footprint footprint = footprint_of(&record->fault, injector->options.dram,
                                            ledger_revive(injector->options.ledger, record));
  if (footprint.entry)
    keep_stuck(injector, &footprint);
  arm_board(injector);
  return footprint.entry || fail_memory(error);
}

bool injector_revive(struct injector *injector, const char *folder, struct error *error) {
  return journal_each_lasting(folder, injector->options.rank, revive, injector, error);
}

static void attach(struct injector *injector, region_observer *observer) {
  for (enum region_id id = 0; id < REGION_COUNT; id++) {
    region_of(injector, id)->observer = observer;
    region_of(injector, id)->observer_context = injector;
  }
}

void injector_begin_step(struct injector *injector, uint64_t step) {
  injector->options.ledger->step = injector->step = step;
  injector_pause(injector);
  injector->began_ns = clock_now_ns();
  injector->moved_bytes = 0;
  for (enum region_id id = 0; id < REGION_COUNT; id++)
    injector->loaded_bytes[id] = 0;
  while (injector->end_armed < injector->shot_count &&
         injector->shots[injector->end_armed].fault.step == step)
    injector->end_armed++;
  for (size_t i = 0; i < injector->stuck_count; i++)
    if (injector->stuck[i].fault.kind == FAULT_SLOW)
      process_strike(&injector->stuck[i].fault, injector->options.comm);
  take_arrivals(injector, false);
  bool idle = injector->check_at_bytes == UINT64_MAX &&
              injector->first_armed == injector->end_armed &&
              LIST_EMPTY(&injector->options.ledger->entries);
  attach(injector, idle ? NULL : observe);
  struct region *weights = region_of(injector, REGION_WEIGHTS);
  if (weights->sharing == SHARING_READER && board_is_armed(injector->options.board))
    weights->observer = observe;
}

static void miss_until(struct injector *injector, size_t end, bool for_good) {
  for (; injector->first_armed < end; injector->first_armed++)
    ledger_miss(injector->options.ledger, &injector->shots[injector->first_armed].fault, for_good);
}

/* A fault of the process that asked for no region needs no load, and a server may have made none.
 */
static void fire_unsighted(struct injector *injector) {
  for (size_t i = injector->first_armed; i < injector->end_armed; i++) {
    struct shot shot = injector->shots[i];
    if (fault_is_of_process(shot.fault.kind) && shot.spec->region < 0) {
      injector->shots[i] = injector->shots[injector->first_armed++];
      strike(injector, &shot.fault);
    }
  }
}

void injector_end_step(struct injector *injector) {
  fire_unsighted(injector);
  injector->longest_step_ns =
      max_u64(injector->longest_step_ns, clock_now_ns() - injector->began_ns);
  take_arrivals(injector, true);
  miss_until(injector, injector->end_armed, true);
  /* No plan can say what a cache will move, so the last step stands for the next. */
  if (injector->options.partition->cached)
    injector->planned_bytes =
        max_u64(max_u64(1, traffic_useful_bytes(&injector->planned)), injector->moved_bytes);
  injector_pause(injector);
}

void injector_pause(struct injector *injector) {
  injector->check_at_bytes = UINT64_MAX;
  injector->end_armed = injector->first_armed;
}

void injector_skip_to_now(struct injector *injector) {
  for (struct feed *feed = injector->feeds; feed && feed->source; feed++) {
    double now_s = clock_seconds(clock_now_ns() - injector->options.ledger->origin_ns);
    while (feed->source->rate.period_ns && feed->arrivals.next <= now_s)
      arrivals_advance(&feed->arrivals);
  }
}

void injector_heal(struct injector *injector) {
  injector->stuck_count = 0;
}

void injector_close(struct injector *injector) {
  if (!injector->options.memory)
    return;
  miss_until(injector, injector->shot_count, false);
  attach(injector, NULL);
  for (struct feed *feed = injector->feeds; feed && feed->source; feed++)
    while (feed->next_scripted < feed->source->script.count)
      play_scripted(injector, feed, false);
  json_decref(injector->options.arrived.ids);
  free(injector->feeds);
  free(injector->stuck);
  free(injector->shots);
  *injector = (struct injector){0};
}
