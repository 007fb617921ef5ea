#include "run/job/job_mesh.h"

#include <inttypes.h>

#include "base/text.h"
#include "workload/access/framework.h"

int job_zero_stage(const struct scenario *scenario) {
  if (scenario->zero >= 0)
    return (int)scenario->zero;
  if (scenario->placement == PLACEMENT_REPLICATED || scenario->framework == FRAMEWORK_MEGATRON)
    return 0;
  return scenario->framework == FRAMEWORK_PYTORCH ? 3 : 1;
}

const struct framework *job_framework(const struct scenario *scenario) {
  if (scenario->framework == FRAMEWORK_NATIVE)
    return NULL;
  return scenario->framework == FRAMEWORK_PYTORCH ? &framework_pytorch : &framework_megatron;
}

uint64_t job_world_ranks(const struct job *job) {
  int64_t given = job->scenario->world.ranks;
  return given > 0 ? (uint64_t)given : (uint64_t)job->members;
}

struct mesh job_mesh(const struct job *job) {
  const struct scenario *scenario = job->scenario;
  uint64_t workers = job_world_ranks(job) - scenario->servers;
  uint64_t each = scenario->stages * scenario->parallel.tensor * scenario->parallel.context;
  return (struct mesh){.stages = (int)scenario->stages,
                       .replicas = (int)(workers / each),
                       .servers = (int)scenario->servers,
                       .replicated = job_zero_stage(scenario) == 0,
                       .tensor = (int)scenario->parallel.tensor,
                       .context = (int)scenario->parallel.context,
                       .expert = (int)scenario->parallel.expert,
                       .first = (int)scenario->world.first,
                       .virtual_peers = (int)job_world_ranks(job) - job->members};
}

int job_sharding_group(const struct job *job) {
  struct mesh mesh = job_mesh(job);
  int64_t group = job->scenario->sharding_group;
  return group > 0 && group < mesh_copies(&mesh) ? (int)group : 0;
}

/* The numbers that must divide one another. */
enum setting { TENSOR, EXPERT, SEQ_LEN, WORKERS, GROUP, SETTING_COUNT };

struct settings {
  uint64_t values[SETTING_COUNT]; /* GROUP is 0 if it is unset */
};

/* The first rule that some settings break. Rules are numbered in the order that they are tried. */
struct obstacle {
  int rule; /* NO_OBSTACLE if there is none */
  enum setting to_change;
  const char *key;
  char text[160];
};
enum { NO_OBSTACLE = 1000 };

struct inspection {
  struct obstacle obstacle;
  int rules;
};

/* Requires that `parts` divide `count` things. */
static void require(struct inspection *inspection, enum setting to_change, const char *key,
                    uint64_t count, const char *things, uint64_t parts, const char *among) {
  struct obstacle *obstacle = &inspection->obstacle;
  inspection->rules++;
  if (obstacle->rule != NO_OBSTACLE || (parts > 0 && count % parts == 0))
    return;
  *obstacle = (struct obstacle){inspection->rules, to_change, key, ""};
  text_format(obstacle->text, sizeof obstacle->text,
              "the %s (%" PRIu64 ") cannot be divided %s %" PRIu64, things, count, among, parts);
}

static struct obstacle find_obstacle(const struct scenario *scenario, struct shape *shape,
                                     const struct settings *settings) {
  const uint64_t *values = settings->values;
  struct inspection all = {.obstacle.rule = NO_OBSTACLE};
  struct split_dimension dimensions[SHAPE_MAX_SPLIT];
  uint64_t context = scenario->parallel.context;
  uint64_t each = values[TENSOR] * context * scenario->stages;
  uint64_t copies = values[WORKERS] / each * context;
  for (size_t i = 0, count = shape_split_dimensions(shape, dimensions); i < count; i++)
    require(&all, TENSOR, "parallel.tensor", *dimensions[i].size, dimensions[i].name,
            values[TENSOR], "by");
  require(&all, EXPERT, "parallel.expert", shape->experts.count, "experts", values[EXPERT], "by");
  require(&all, SEQ_LEN, "parallel.context", values[SEQ_LEN], "tokens of a sample", context, "by");
  require(&all, SEQ_LEN, "parallel.sequence", values[SEQ_LEN], "tokens of a sample",
          context * (scenario->parallel.sequence ? values[TENSOR] : 1), "by tensor x context =");
  const char *axis = context > 1 ? "parallel.context" : "pipeline.stages";
  require(&all, WORKERS, values[TENSOR] > 1 ? "parallel.tensor" : axis, values[WORKERS], "ranks",
          each, "by tensor x context x stages =");
  require(&all, EXPERT, "parallel.expert", copies, "replicas x context ranks", values[EXPERT],
          "into expert groups of");
  if (values[GROUP] > 0) {
    require(&all, GROUP, "sharding.group", copies, "replicas x context ranks", values[GROUP],
            "into groups of");
    require(&all, GROUP, "sharding.group", values[GROUP], "ranks of a group", values[EXPERT],
            "by parallel.expert =");
  }
  return all.obstacle;
}

/* Moves one setting to the nearest value that gets past all rules up to `rule`. */
static bool move_past(const struct scenario *scenario, struct shape *shape,
                      struct settings *settings, enum setting setting, int rule) {
  enum { FARTHEST = 1 << 20 };
  struct settings tried = *settings;
  uint64_t given = settings->values[setting];
  uint64_t farthest = setting == WORKERS || setting == SEQ_LEN ? FARTHEST : 2 * given;
  for (uint64_t turn = 2; turn < 2 * farthest; turn++) {
    uint64_t distance = turn / 2;
    if (turn % 2 == 0 && distance >= given)
      continue;
    tried.values[setting] = turn % 2 == 0 ? given - distance : given + distance;
    if (find_obstacle(scenario, shape, &tried).rule > rule) {
      *settings = tried;
      return true;
    }
  }
  return false;
}

/* Takes one obstacle after another. With `alone`, it prefers a value that needs no further change,
 * even if that is not the nearest. */
static struct settings repaired(const struct scenario *scenario, struct shape *shape,
                                struct settings settings, bool alone) {
  for (bool moved = true; moved;) {
    struct obstacle obstacle = find_obstacle(scenario, shape, &settings);
    moved =
        obstacle.rule != NO_OBSTACLE &&
        ((alone && move_past(scenario, shape, &settings, obstacle.to_change, NO_OBSTACLE - 1)) ||
         move_past(scenario, shape, &settings, obstacle.to_change, obstacle.rule));
  }
  return settings;
}

static void append_changes(char *out, size_t size, const struct scenario *scenario,
                           const struct settings *given, const struct settings *changed) {
  bool is_share = scenario->world.ranks > 0;
  const char *const names[SETTING_COUNT] = {[TENSOR] = "parallel.tensor=",
                                            [EXPERT] = "parallel.expert=",
                                            [SEQ_LEN] = "batch.seq_len=",
                                            [WORKERS] = is_share ? "world.ranks=" : "--ranks ",
                                            [GROUP] = "sharding.group="};
  for (enum setting i = 0; i < SETTING_COUNT; i++)
    if (changed->values[i] != given->values[i])
      text_append(out, size, " %s%" PRIu64, names[i],
                  changed->values[i] + (i == WORKERS && !is_share ? scenario->spares : 0));
}

bool job_mesh_check(const struct job *job, const struct shape *shape, struct error *error) {
  const struct scenario *scenario = job->scenario;
  struct shape copy = *shape; /* shape_split_dimensions() points into it */
  const struct settings given = {
      {[TENSOR] = scenario->parallel.tensor,
       [EXPERT] = scenario->parallel.expert,
       [SEQ_LEN] = scenario->batch.seq_len,
       [WORKERS] = job_world_ranks(job) - scenario->servers,
       [GROUP] = scenario->sharding_group > 0 ? (uint64_t)scenario->sharding_group : 0}};
  struct obstacle obstacle = find_obstacle(scenario, &copy, &given);
  if (obstacle.rule == NO_OBSTACLE)
    return true;
  struct settings nearest = repaired(scenario, &copy, given, false);
  struct settings fewest_changes = repaired(scenario, &copy, given, true);
  char advice[320] = "the nearest that works is";
  append_changes(advice, sizeof advice, scenario, &given, &nearest);
  if (memcmp(&nearest, &fewest_changes, sizeof nearest) != 0) {
    text_append(advice, sizeof advice, "; or use");
    append_changes(advice, sizeof advice, scenario, &given, &fewest_changes);
  }
  return fail_key(scenario, obstacle.key, error, "%s; %s", obstacle.text, advice);
}
