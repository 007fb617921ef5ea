#include "report/export/result_sharing.h"

#include <math.h>

/* Weights that are pushed between steps are the whole of that protocol, and each is a transaction.
 */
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

void sharing_put(json_t *result, const struct run_history *history) {
  put_sync(result, history);
  put_cache(result, history->stats.sums);
  put_messages(result, history->stats.sums);
  json_put(result, "pipeline.measured_idle_fraction",
           json_figure(history->stats.pipeline_s > 0
                           ? fmax(0, 1 - history->stats.pipeline_busy_s / history->stats.pipeline_s)
                           : NAN));
}
