/* A layout is reached by turning knobs, each a step at a time: more recomputation, more sharding,
 * an axis doubled. The search turns each knob alone. If that finds too few layouts it turns
 * whichever knob helps most until the job fits, and then takes back the turns that were not needed.
 * It does that once more without the knob that it turned furthest, to offer a choice. */
#include "tools/plan/nearest_layouts.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "run/job/device_fit.h"
#include "run/job/job_layout.h"
#include "run/job/job_mesh.h"
#include "run/job/scenario_checks.h"

enum knob {
  SEQUENCE,
  MICRO_SIZE,
  RECOMPUTE,
  ZERO,
  GROUP,
  EXPERT,
  TENSOR,
  STAGES,
  CONTEXT,
  RANKS,
  KNOB_COUNT
};
enum { WANTED = 3, MAX_TURNS = 12, MAX_RANKS = 1 << 20 };

/* The tensor axis exchanges so much that it is kept within a node. */
enum { NODE_RANKS = 8 };
#define IMPOSSIBLE UINT64_MAX

struct layout {
  int turns[KNOB_COUNT];
  uint64_t peak_bytes; /* IMPOSSIBLE if the layout is refused */
};

struct search {
  const struct job *job;
  struct layout found[KNOB_COUNT + 2];
  size_t count;
};

/* Only Megatron saves attention's scores, so only there is `selective` a step of its own. */
static int recompute_after(const struct scenario *scenario, int turns) {
  bool skips = turns > 0 && scenario->recompute == RECOMPUTE_NONE &&
               scenario->framework != FRAMEWORK_MEGATRON;
  return scenario->recompute + turns + skips;
}

/* Returns false if a knob has been turned past its end. An axis that doubles halves the replicas,
 * so each gets twice the microbatches, and more ranks undo that. */
static bool apply_turns(struct scenario *scenario, const struct job *job, const int *turns) {
  int halvings = turns[TENSOR] + turns[STAGES] + turns[CONTEXT];
  *scenario = *job->scenario;
  scenario->parallel.sequence |= turns[SEQUENCE] > 0;
  scenario->parallel.expert <<= turns[EXPERT];
  scenario->parallel.tensor <<= turns[TENSOR];
  scenario->parallel.context <<= turns[CONTEXT];
  scenario->stages <<= turns[STAGES];
  scenario->batch.micro_size >>= turns[MICRO_SIZE];
  scenario->batch.microbatches <<=
      turns[MICRO_SIZE] + halvings - (halvings < turns[RANKS] ? halvings : turns[RANKS]);
  scenario->recompute = recompute_after(scenario, turns[RECOMPUTE]);
  if (turns[ZERO]) {
    scenario->zero = job_zero_stage(scenario) + turns[ZERO];
    if (scenario->placement == PLACEMENT_REPLICATED)
      scenario->placement = PLACEMENT_COLOCATED;
  }
  if (turns[GROUP] && scenario->sharding_group > 0)
    scenario->sharding_group <<= turns[GROUP];
  return turns[SEQUENCE] <= !job->scenario->parallel.sequence &&
         (!turns[TENSOR] || scenario->parallel.tensor <= NODE_RANKS) &&
         (!turns[GROUP] || scenario->sharding_group > 0) && scenario->zero <= 3 &&
         scenario->recompute <= RECOMPUTE_FULL && scenario->batch.microbatches <= 1 << 16 &&
         scenario->batch.micro_size << turns[MICRO_SIZE] == job->scenario->batch.micro_size &&
         job_world_ranks(job) << turns[RANKS] <= MAX_RANKS;
}

/* The layout is built as a share of one rank, which is quick at any size and has the same peak. */
static void evaluate(const struct job *job, struct layout *layout) {
  struct scenario scenario;
  struct error ignored;
  layout->peak_bytes = IMPOSSIBLE;
  if (!apply_turns(&scenario, job, layout->turns) ||
      !scenario_check_parallelism(&scenario, &job->model.shape, &ignored))
    return;
  scenario.world.ranks = (int64_t)(job_world_ranks(job) << layout->turns[RANKS]);
  scenario.world.first = 0;
  scenario.redundancy = REDUNDANCY_NONE;
  scenario.share_weights = false;
  struct job candidate = *job;
  candidate.scenario = &scenario;
  candidate.members = 1;
  if (job_layout_build(&candidate, &job->model.shape, &ignored))
    layout->peak_bytes = peak_memory_of(&candidate.partition).bytes;
  job_free_layout(&candidate);
}

static struct layout turned(const struct job *job, struct layout layout, enum knob knob, int by) {
  layout.turns[knob] += by;
  evaluate(job, &layout);
  return layout;
}

static bool fits(const struct job *job, const struct layout *layout) {
  return layout->peak_bytes != IMPOSSIBLE && device_fits(job->scenario, layout->peak_bytes);
}

static void keep(struct search *search, const struct layout *layout) {
  for (size_t i = 0; i < search->count; i++)
    if (memcmp(search->found[i].turns, layout->turns, sizeof layout->turns) == 0)
      return;
  if (fits(search->job, layout))
    search->found[search->count++] = *layout;
}

/* A turn that saves less than a hundredth is not worth taking. ZeRO-2 may save nothing on the way
 * to ZeRO-3, so that knob is turned further. */
static struct layout improved(const struct job *job, const struct layout *layout, enum knob knob) {
  uint64_t wanted = layout->peak_bytes - layout->peak_bytes / 100;
  struct layout next = turned(job, *layout, knob, 1);
  while (knob == ZERO && next.peak_bytes != IMPOSSIBLE && next.peak_bytes > wanted)
    next = turned(job, next, knob, 1);
  if (next.peak_bytes > wanted)
    next.peak_bytes = IMPOSSIBLE;
  return next;
}

static void turn_alone(struct search *search, struct layout layout, enum knob knob) {
  while (layout.peak_bytes != IMPOSSIBLE && !fits(search->job, &layout) &&
         layout.turns[knob] < MAX_TURNS)
    layout = improved(search->job, &layout, knob);
  keep(search, &layout);
}

/* Further ranks are the last resort, since they cost the most. They are added even where they save
 * nothing themselves, because they make room for an axis. */
static struct layout turn_together(struct search *search, struct layout layout, enum knob barred) {
  const struct job *job = search->job;
  while (!fits(job, &layout) && layout.peak_bytes != IMPOSSIBLE) {
    struct layout best = {.peak_bytes = IMPOSSIBLE};
    for (enum knob knob = 0; knob < RANKS; knob++) {
      struct layout next = knob == barred ? best : improved(job, &layout, knob);
      if (next.peak_bytes < best.peak_bytes)
        best = next;
    }
    if (best.peak_bytes == IMPOSSIBLE && layout.turns[RANKS] < MAX_TURNS)
      best = turned(job, layout, RANKS, 1);
    layout = best;
  }
  for (int knob = RANKS; knob >= 0 && fits(job, &layout);) {
    struct layout fewer = layout.turns[knob] ? turned(job, layout, knob, -1) : layout;
    if (layout.turns[knob] && fits(job, &fewer))
      layout = fewer;
    else
      knob--;
  }
  keep(search, &layout);
  return layout;
}

static enum knob most_turned(const struct layout *layout) {
  enum knob most = 0;
  for (enum knob knob = 0; knob < RANKS; knob++)
    if (layout->turns[knob] >= layout->turns[most])
      most = knob;
  return most;
}

static int distance_of(const struct layout *layout) {
  int distance = layout->turns[RANKS] * MAX_TURNS;
  for (enum knob knob = 0; knob < RANKS; knob++)
    distance += layout->turns[knob];
  return distance;
}

static int nearer_first(const void *a, const void *b) {
  const struct layout *left = a;
  const struct layout *right = b;
  int order = COMPARE(distance_of(left), distance_of(right));
  return order ? order : COMPARE(left->peak_bytes, right->peak_bytes);
}

static json_t *describe(const struct job *job, const struct layout *layout) {
  const struct scenario *own = job->scenario;
  struct scenario changed;
  apply_turns(&changed, job, layout->turns);
  const struct {
    const char *key;
    uint64_t before, after;
  } counts[] = {
      {"parallel.tensor=", own->parallel.tensor, changed.parallel.tensor},
      {"parallel.context=", own->parallel.context, changed.parallel.context},
      {"parallel.expert=", own->parallel.expert, changed.parallel.expert},
      {"pipeline.stages=", own->stages, changed.stages},
      {"sharding.zero=", (uint64_t)own->zero, (uint64_t)changed.zero},
      {"sharding.group=", (uint64_t)own->sharding_group, (uint64_t)changed.sharding_group},
      {"batch.micro_size=", own->batch.micro_size, changed.batch.micro_size},
      {"batch.microbatches=", own->batch.microbatches, changed.batch.microbatches},
      {own->world.ranks > 0 ? "world.ranks=" : "--ranks ", job_world_ranks(job),
       (job_world_ranks(job) << layout->turns[RANKS]) +
           (own->world.ranks > 0 || !layout->turns[RANKS] ? 0 : own->spares)}};
  char keys[320] = "";
  if (layout->turns[RECOMPUTE])
    text_append(keys, sizeof keys, " recompute=%s", recompute_names[changed.recompute]);
  if (layout->turns[SEQUENCE])
    text_append(keys, sizeof keys, " parallel.sequence=on");
  if (changed.placement != own->placement)
    text_append(keys, sizeof keys, " sharding.placement=colocated");
  for (size_t i = 0; i < COUNT_OF(counts); i++)
    if (counts[i].before != counts[i].after)
      text_append(keys, sizeof keys, " %s%" PRIu64, counts[i].key, counts[i].after);
  return json_pack("{ss so}", "keys", keys + 1, "peak_tensor_bytes",
                   json_count(layout->peak_bytes));
}

json_t *nearest_layouts(const struct job *job, uint64_t peak_bytes) {
  struct search search = {.job = job};
  struct layout own = {.peak_bytes = peak_bytes};
  json_t *list = json_array();
  for (enum knob knob = 0; knob < KNOB_COUNT; knob++)
    turn_alone(&search, own, knob);
  if (search.count < WANTED) {
    struct layout first = turn_together(&search, own, KNOB_COUNT);
    turn_together(&search, own, most_turned(&first));
  }
  qsort(search.found, search.count, sizeof *search.found, nearer_first);
  for (size_t i = 0; i < search.count && i < WANTED; i++)
    json_array_append_new(list, describe(job, &search.found[i]));
  return list;
}
