#include "report/export/campaign_drift.h"

#include <math.h>
#include <stdlib.h>

#include "base/heap.h"
#include "base/statistics.h"

/* Lines that an earlier version wrote have no drift, and are left out. */
void drifts_add(struct drifts *drifts, const json_t *line) {
  const char *effect = json_text_at(line, "effect");
  bool changed = effect[0] && strcmp(effect, "identical") != 0 && strcmp(effect, "stopped") != 0;
  struct drift drift = {json_figure_at(line, "weight_drift"), json_figure_at(line, "loss_drift")};
  if (changed && json_at(line, "weight_drift"))
    ARRAY_APPEND(drifts->list, drifts->count, drift);
}

/* Returns the sizes of one of the two drifts, in order. One that is NaN counts as infinite. */
static double *sorted_sizes(const struct drift *list, size_t count, bool of_loss) {
  double *sizes = heap_calloc(count, sizeof *sizes);
  for (size_t i = 0; i < count; i++) {
    double drift = of_loss ? list[i].loss : list[i].weights;
    sizes[i] = isnan(drift) ? INFINITY : fabs(drift);
  }
  if (count > 0)
    median_sort(sizes, count);
  return sizes;
}

static json_t *describe_sizes(double *sizes, size_t count) {
  if (count == 0)
    return json_null();
  struct interval interval = median_interval(sizes, count);
  return json_pack("{so so so so so}", "median", json_figure(median_sort(sizes, count)), "low",
                   json_figure(interval.low), "high", json_figure(interval.high), "min",
                   json_figure(sizes[0]), "max", json_figure(sizes[count - 1]));
}

static json_t *describe_beyond(const double *sizes, size_t count, double limit) {
  size_t beyond = 0;
  for (size_t i = 0; i < count; i++)
    beyond += sizes[i] > limit;
  struct interval share = wilson_interval(beyond, count);
  return json_pack("{so sf sf}", "count", json_count(beyond), "low", share.low, "high", share.high);
}

static json_t *describe_one(const struct drifts *drifts, const struct drift *seeds,
                            size_t seed_count, bool of_loss) {
  double *of_trials = sorted_sizes(drifts->list, drifts->count, of_loss);
  double *of_seeds = sorted_sizes(seeds, seed_count, of_loss);
  json_t *object = json_object();
  json_put(object, "trials", describe_sizes(of_trials, drifts->count));
  json_put(object, "seeds", describe_sizes(of_seeds, seed_count));
  json_put(object, "beyond_seeds",
           seed_count ? describe_beyond(of_trials, drifts->count, of_seeds[seed_count - 1])
                      : json_null());
  free(of_trials);
  free(of_seeds);
  return object;
}

json_t *drifts_describe(const struct drifts *drifts, const struct drift *seeds, size_t seed_count) {
  return json_pack("{so so so so}", "trials", json_count(drifts->count), "seeds",
                   json_count(seed_count), "weights",
                   describe_one(drifts, seeds, seed_count, false), "loss",
                   describe_one(drifts, seeds, seed_count, true));
}
