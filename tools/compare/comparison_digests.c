/* Whether two runs ought to have the same digests, and where they part. */
#include "base/json_diff.h"
#include "base/text.h"
#include "tools/compare/comparison.h"

static bool is(const json_t *result, const char *key, const char *text) {
  return strcmp(json_text_at(result, key), text) == 0;
}

/* The same file may lie elsewhere on another machine. */
static json_t *file_name_at(const json_t *result, const char *key) {
  const char *path = json_text_at(result, key);
  return json_text(strrchr(path, '/') ? strrchr(path, '/') + 1 : path);
}

static void copy_keys(json_t *into, const json_t *from, const char *const *keys) {
  for (; *keys; keys++)
    json_object_set(into, *keys, json_at(from, *keys));
}

/* All that the digest depends on, each under the name that a user knows it by. */
static json_t *training_of(const json_t *result, bool real) {
  static const char *const asked[] = {"compute", "precision", "seed",       "batch",
                                      "sparse",  "optimizer", "data.order", NULL};
  static const char *const found[] = {"data.format", "data.tokens", "pipeline.replicas", NULL};
  static const char *const rounding[] = {"version", "machine.cpu", "machine.blas_kernel", NULL};
  json_t *keys = json_object();
  json_t *model = json_copy(json_at(result, "model"));
  json_object_del(model, "fit");
  json_object_set_new(keys, "model", model);
  copy_keys(keys, json_at(result, "scenario"), asked);
  copy_keys(keys, result, found);
  json_object_set_new(keys, "data.path", file_name_at(result, "scenario.data.path"));
  json_object_set_new(keys, "weights", file_name_at(result, "scenario.weights"));
  json_object_set_new(keys, "sharding.placement",
                      json_boolean(is(result, "scenario.sharding.placement", "replicated") &&
                                   is(result, "scenario.precision", "bf16")));
  if (real)
    copy_keys(keys, result, rounding);
  return keys;
}

static void add_own_reasons(json_t *reasons, const char *name, const json_t *result) {
  if (is(result, "scenario.sync.mode", "ssp") || is(result, "scenario.sync.mode", "asp"))
    json_array_append_new(reasons, json_sprintf("%s trains under %s", name,
                                                json_text_at(result, "scenario.sync.mode")));
  if (json_count_at(result, "mttf.losses") > 0)
    json_array_append_new(reasons, json_sprintf("%s began again after a loss", name));
}

static json_t *reasons_to_differ(const json_t *a, const json_t *b) {
  bool real = is(a, "scenario.compute", "real") && is(b, "scenario.compute", "real");
  json_t *trainings[] = {training_of(a, real), training_of(b, real)};
  json_t *list = differences_between(trainings[0], trainings[1]);
  json_t *reasons = json_array();
  for (size_t i = 0; i < json_array_size(list); i++) {
    const char *key = json_text_at(json_array_get(list, i), "key");
    bool of_rounding = text_starts_with(key, "machine.") || strcmp(key, "version") == 0;
    json_array_append_new(reasons,
                          json_sprintf("%s differs%s", key, of_rounding ? ", under real" : ""));
  }
  add_own_reasons(reasons, "A", a);
  add_own_reasons(reasons, "B", b);
  json_decref(list);
  json_decref(trainings[0]);
  json_decref(trainings[1]);
  return reasons;
}

/* A run's digests in the order of their steps: the log's, then the result's. */
struct cursor {
  const struct compared *run;
  size_t next;
  uint64_t step, digest; /* step 0 is past the last */
};

static void advance(struct cursor *cursor) {
  const struct step_log *log = &cursor->run->log;
  const json_t *result = cursor->run->result;
  uint64_t last = json_text_at(result, "digest")[0] ? json_count_at(result, "steps_completed") : 0;
  while (cursor->next < log->count && !log->steps[cursor->next].has_digest)
    cursor->next++;
  const struct logged_step *logged = cursor->next < log->count ? &log->steps[cursor->next++] : NULL;
  if (logged && (!last || logged->step < last)) {
    cursor->step = logged->step;
    cursor->digest = logged->digest;
  } else {
    cursor->step = cursor->step < last ? last : 0;
    cursor->digest = json_hex_at(result, "digest");
  }
}

struct parting {
  uint64_t compared, last_equal_step, first_differing_step;
};

static struct parting find_parting(const struct compared *a, const struct compared *b) {
  struct parting parting = {0};
  struct cursor first = {.run = a};
  struct cursor second = {.run = b};
  advance(&first);
  advance(&second);
  while (first.step && second.step && !parting.first_differing_step) {
    if (first.step == second.step) {
      parting.compared++;
      *(first.digest == second.digest ? &parting.last_equal_step : &parting.first_differing_step) =
          first.step;
    }
    advance(first.step < second.step ? &first : &second);
  }
  return parting;
}

static json_t *step_or_null(uint64_t step) {
  return step ? json_count(step) : json_null();
}

json_t *comparison_of_digests(const struct compared *a, const struct compared *b) {
  struct parting parting = find_parting(a, b);
  json_t *reasons = reasons_to_differ(a->result, b->result);
  const char *verdict = parting.first_differing_step ? "differ"
                        : parting.compared           ? "equal"
                                                     : "none_in_common";
  return json_pack("{ss sb so so so so}", "verdict", verdict, "comparable",
                   json_array_size(reasons) == 0, "reasons", reasons, "compared",
                   json_count(parting.compared), "last_equal_step",
                   step_or_null(parting.last_equal_step), "first_differing_step",
                   step_or_null(parting.first_differing_step));
}
