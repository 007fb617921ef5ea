#include "report/export/result_counters.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "report/export/result_status.h"
#include "report/text/phrase.h"

/* A tier that delivers less than this share of its modelled bandwidth gets a warning. */
#define LEAST_SHARE_DELIVERED 0.9

const char *const step_part_names[] = {"pull",   "forward", "backward", "push",
                                       "update", "other",   NULL};

/* Sums one throttle counter over the regions on a tier. `member` is COUNTER(tiers[0].NAME). */
static long double sum_on_tier(const json_t *tier, const long double *sums, size_t member) {
  const json_t *regions = json_at(tier, "regions");
  long double sum = 0;
  for (size_t i = 0; i < json_array_size(regions); i++) {
    const json_t *name = json_array_get(regions, i);
    int region = json_is_string(name) ? text_find(region_names, json_string_value(name)) : -1;
    if (region >= 0)
      sum += sums[member + (size_t)region * COUNTER_WORDS(tiers[0])];
  }
  return sum;
}

static json_t *measured_on(const json_t *tier, const long double *sums) {
  long double bytes = sum_on_tier(tier, sums, COUNTER(tiers[0].bytes));
  double busy_ns = (double)sum_on_tier(tier, sums, COUNTER(tiers[0].busy_ns));
  double moving_ns = (double)sum_on_tier(tier, sums, COUNTER(tiers[0].moving_ns));
  double modelled_ns = (double)sum_on_tier(tier, sums, COUNTER(tiers[0].modelled_ns));
  return json_pack(
      "{so so so so so so}", "bytes", json_total(bytes), "transfers",
      json_total(sum_on_tier(tier, sums, COUNTER(tiers[0].transfers))), "busy_s",
      json_figure(busy_ns / NS_PER_S), "modelled_s", json_figure(modelled_ns / NS_PER_S),
      "rank_gbps",
      json_figure(json_is_number(json_at(tier, "rank_gbps")) ? (double)bytes / moving_ns : NAN),
      "with_latency_gbps", json_figure((double)bytes / busy_ns));
}

static json_t *row_rates(const long double *counts) {
  long double bursts = counts[ROW_HIT] + counts[ROW_EMPTY] + counts[ROW_CONFLICT];
  json_t *rates = json_pack("{so}", "bursts", json_total(bursts));
  for (int outcome = 0; outcome < ROW_OUTCOMES; outcome++)
    json_put(rates, row_outcome_names[outcome],
             json_figure((double)counts[outcome] / (double)bursts));
  return rates;
}

static json_t *row_buffers(const long double *sums) {
  long double all[ROW_OUTCOMES] = {0};
  json_t *regions = json_object();
  for (size_t region = 0; region < REGION_COUNT; region++) {
    const long double *counts = sums + COUNTER(rows) + region * ROW_OUTCOMES;
    json_put(regions, region_names[region], row_rates(counts));
    for (int outcome = 0; outcome < ROW_OUTCOMES; outcome++)
      all[outcome] += counts[outcome];
  }
  json_t *object = row_rates(all);
  json_put(object, "modelled", json_true());
  json_put(object, "regions", regions);
  if (json_count_at(object, "bursts") > 0)
    return object;
  json_decref(object);
  return json_null();
}

static json_t *miss_counters(const long double *sums) {
  json_t *parts = json_object();
  for (size_t part = 0; part < STEP_PARTS; part++) {
    json_t *events = json_object();
    for (size_t event = 0; event < MISS_EVENTS; event++) {
      bool on_all_ranks = sums[COUNTER(counting) + event] > 0 && sums[COUNTER(blind) + event] == 0;
      json_put(events, miss_event_names[event],
               on_all_ranks ? json_total(sums[COUNTER(misses) + part * MISS_EVENTS + event])
                            : json_null());
    }
    json_put(parts, step_part_names[part], events);
  }
  return parts;
}

static void put_gpu(json_t *gpu, const long double *sums) {
  double kernel_ns = (double)sums[COUNTER(gpu.kernel_ns)];
  json_put(gpu, "launches", json_total(sums[COUNTER(gpu.launches)]));
  json_put(gpu, "kernel_s", json_figure(kernel_ns / NS_PER_S));
  json_put(gpu, "kernel_bytes", json_total(sums[COUNTER(gpu.kernel_bytes)]));
  json_put(gpu, "kernel_gbps", json_figure((double)sums[COUNTER(gpu.kernel_bytes)] / kernel_ns));
  json_put(gpu, "host_bytes", json_total(sums[COUNTER(gpu.host_bytes)]));
}

/* Under the push protocol, the weights pushed between steps are the only protocol messages, and
 * each is one transaction. */
static void put_messages(json_t *result, const long double *sums) {
  json_t *messages = json_object();
  json_t *bytes = json_object();
  long double pushed = sums[COUNTER(sent_messages) + TAG_WEIGHTS];
  long double notes = 0;
  for (size_t tag = 0; tag < TAG_RECORDS; tag++) {
    json_put(messages, tag_names[tag], json_total(sums[COUNTER(sent_messages) + tag]));
    json_put(bytes, tag_names[tag], json_total(sums[COUNTER(sent_bytes) + tag]));
  }
  for (size_t type = 0; type < NOTE_TYPES; type++) {
    notes += sums[COUNTER(coherence.notes) + type];
    json_put(messages, note_names[type], json_total(sums[COUNTER(coherence.notes) + type]));
    json_put(bytes, note_names[type], json_total(sums[COUNTER(cache.note_bytes) + type]));
  }
  json_put(result, "cache.messages", messages);
  json_put(result, "cache.message_bytes", bytes);
  json_put(result, "cache.protocol_messages", json_total(pushed + notes));
  json_put(result, "cache.bus_transactions",
           json_total(pushed + sums[COUNTER(coherence.bus_transactions)]));
  json_put(result, "cache.between_groups",
           pushed > 0 ? json_null() : json_total(sums[COUNTER(coherence.between_groups)]));
}

static void put_cache(json_t *result, const long double *sums) {
  json_put(result, "bytes.cache", json_total(sums[COUNTER(cache_bytes)]));
  json_put(result, "cache.reads", json_total(sums[COUNTER(acquired)]));
  json_put(result, "cache.hit_rate",
           json_figure((double)sums[COUNTER(hits)] / (double)sums[COUNTER(acquired)]));
  json_put(result, "cache.stall_s",
           json_figure((double)sums[COUNTER(cache.stall_ns)] / (double)NS_PER_S));
  json_put(result, "cache.evictions", json_total(sums[COUNTER(cache.evictions)]));
  json_put(result, "cache.ownership_transfers", json_total(sums[COUNTER(coherence.transfers)]));
  json_put(result, "cache.lease_waits", json_total(sums[COUNTER(cache.lease_waits)]));
}

static void put_sync(json_t *result, const struct run_history *history) {
  json_t *histogram = json_array();
  for (size_t i = 0; i < STALENESS_BUCKETS && i <= history->stats.max_staleness; i++)
    json_array_append_new(histogram, json_total(history->stats.sums[COUNTER(staleness) + i]));
  json_put(result, "sync.max_staleness", json_count(history->stats.max_staleness));
  json_put(result, "sync.staleness_histogram", histogram);
  json_put(result, "sync.pushes_sent", json_count(history->stats.kept.pushes_sent));
  json_put(result, "sync.pushes_applied", json_count(history->stats.kept.pushes_applied));
}

void result_counters_put(json_t *result, const struct run_history *history) {
  put_sync(result, history);
  put_cache(result, history->stats.sums);
  put_messages(result, history->stats.sums);
  json_put(result, "pipeline.measured_idle_fraction",
           json_figure(history->stats.pipeline_s > 0
                           ? fmax(0, 1 - history->stats.pipeline_busy_s / history->stats.pipeline_s)
                           : NAN));
  size_t i = 0;
  json_t *tier = NULL;
  json_array_foreach(json_at(result, "tiers"), i, tier) {
    json_put(tier, "measured",
             json_is_true(json_at(tier, "modelled")) ? measured_on(tier, history->stats.sums)
                                                     : json_null());
  }
  if (json_is_object(json_at(result, "gpu")))
    put_gpu(json_at(result, "gpu"), history->stats.sums);
  json_put(result, "dram.row_buffer", row_buffers(history->stats.sums));
  json_put(result, "dram.traced_bursts", json_total(history->stats.sums[COUNTER(traced_bursts)]));
  json_put(result, "counters", miss_counters(history->stats.sums));
}

void result_counters_warn(json_t *result) {
  size_t i = 0;
  json_t *tier = NULL;
  json_array_foreach(json_at(result, "tiers"), i, tier) {
    double asked = json_figure_at(tier, "rank_gbps");
    double delivered = json_figure_at(tier, "measured.rank_gbps");
    if (delivered < LEAST_SHARE_DELIVERED * asked)
      result_add_warning(
          result,
          phrase_format(
              "the modelled tier under %s is faster than this machine is under this load: "
              "a rank got %.3g of its %.4g GB/s, so the times are this machine's and not the "
              "tier's",
              json_string_value(json_array_get(json_at(tier, "regions"), 0)), delivered, asked)
              .text);
  }
  if (!result_is_running(result) && json_count_at(result, "dram.traced_bursts") <
                                        json_count_at(result, "scenario.dram.trace.bursts"))
    result_add_warning(result,
                       phrase_format("only %" PRIu64
                                     " of dram.trace.bursts were written: the run had no more "
                                     "after dram.trace.step and dram.trace.skip",
                                     json_count_at(result, "dram.traced_bursts"))
                           .text);
}
