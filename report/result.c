#include "report/result.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "report/lines.h"

/* Sums over some of the ranks. Bytes are long doubles, which count exactly to 2^64 and carry on
 * past it, as a large cluster does in a few days. */
struct totals {
  int ranks;
  double time_s[ACTIVITY_COUNT];
  double busy_gbps, ceiling_gbps;
  long double useful_bytes, protection_bytes, replay_bytes;
  long double messages[TAG_COUNT], sent_bytes[TAG_COUNT];
  uint64_t state_bytes, unexpected, acquired, hits;
  struct fault_counts faults;
  uint64_t retired, refused;
  long double scrubbed_bytes;
  double scrub_s, scrub_passes;
  const struct rank_record
      *edac; /* any rank that read counters; one whose counters rose if there is one */
  uint64_t planned_bytes, peak_rss_bytes, stall_ns; /* these three are maxima */
};

static double ratio(double part, double whole) {
  return whole > 0 ? part / whole : NAN;
}

static json_t *json_total(long double total) {
  return total <= (long double)INT64_MAX ? json_count((uint64_t)total) : json_figure((double)total);
}

/* Time spent on its own work, not on waiting for others. */
static double busy_s(const struct rank_record *rank) {
  return clock_seconds(rank->time_ns[ACTIVITY_COMPUTE] + rank->time_ns[ACTIVITY_MEMORY] +
                       rank->time_ns[ACTIVITY_DATA]);
}

static double busy_gbps(const struct rank_record *rank) {
  return rank->useful_bytes ? ratio((double)rank->useful_bytes / 1e9, busy_s(rank)) : NAN;
}

static bool edac_rose(const struct rank_record *rank) {
  return rank && (rank->edac.corrected || rank->edac.uncorrected);
}

static void add_rank(struct totals *totals, const struct rank_record *rank) {
  totals->ranks++;
  for (int i = 0; i < ACTIVITY_COUNT; i++)
    totals->time_s[i] += clock_seconds(rank->time_ns[i]);
  totals->busy_gbps += busy_gbps(rank);
  totals->ceiling_gbps += rank->ceiling_gbps;
  totals->useful_bytes += rank->useful_bytes;
  totals->protection_bytes += rank->protection_bytes;
  totals->replay_bytes += rank->replay_bytes;
  for (int tag = 0; tag < TAG_COUNT; tag++) {
    totals->messages[tag] += rank->sent_messages[tag];
    totals->sent_bytes[tag] += rank->sent_bytes[tag];
  }
  totals->state_bytes += rank->state_bytes;
  totals->unexpected += rank->unexpected;
  totals->acquired += rank->acquired;
  totals->hits += rank->hits;
  totals->retired += rank->retirement.retired;
  totals->refused += rank->retirement.refused;
  totals->scrubbed_bytes += rank->scrubbed_bytes;
  totals->scrub_s += clock_seconds(rank->scrub_ns);
  totals->scrub_passes += rank->scrub_passes;
  totals->edac = rank->edac_read && !edac_rose(totals->edac) ? rank : totals->edac;
  totals->faults.collisions += rank->faults.collisions;
  totals->faults.planned += rank->faults.planned;
  for (int i = 0; i < OUTCOME_COUNT; i++)
    totals->faults.outcomes[i] += rank->faults.outcomes[i];
  totals->planned_bytes = max_u64(totals->planned_bytes, rank->planned_bytes);
  totals->peak_rss_bytes = max_u64(totals->peak_rss_bytes, rank->peak_rss_bytes);
  totals->stall_ns = max_u64(totals->stall_ns, rank->stall_ns);
}

/* `host` is -1 for the whole job. */
static struct totals total_of(const struct run_record *run, int host) {
  struct totals totals = {0};
  for (int rank = 0; rank < run->rank_count; rank++)
    if (host < 0 || run->ranks[rank].host_index == host)
      add_rank(&totals, &run->ranks[rank]);
  return totals;
}

static void put_status(json_t *result, const char *status, enum exit_code code, const char *error) {
  json_put(result, "status", json_text(status));
  json_put(result, "exit_code", json_integer(code));
  json_put(result, "error", json_text(error));
}

void result_set_failure(json_t *result, const struct error *error) {
  put_status(result,
             error->code == CODE_UNRECOVERABLE ? "unrecoverable"
             : error->code == CODE_STOPPED     ? "stopped"
                                               : "failed",
             error->code, error->message);
}

json_t *result_begin(enum ending ending, const struct error *error) {
  json_t *result = json_pack("{si ss}", "schema", RESULT_SCHEMA, "version", TRAINMEM_VERSION);
  if (ending == ENDING_NONE) {
    put_status(result, "running", CODE_SYSTEM, NULL);
    json_put(result, "exit_code", json_null());
  } else if (ending == ENDING_FAILED) {
    result_set_failure(result, error);
  } else if (ending == ENDING_LOST) {
    put_status(result, "unrecoverable", CODE_UNRECOVERABLE, error->message);
  } else if (ending == ENDING_STOPPED) {
    put_status(result, "stopped", CODE_STOPPED, NULL);
  } else {
    put_status(result, "completed", CODE_OK, NULL);
  }
  return result;
}

/* A run that got to its end may still not be trusted. */
static void put_verdict(json_t *result, const struct run_record *run, const struct totals *totals) {
  bool ended_well = run->ending == ENDING_COMPLETED || run->ending == ENDING_STOPPED;
  if (ended_well && totals->faults.outcomes[OUTCOME_SILENT] > 0)
    put_status(result, "corrupt", CODE_CORRUPT, NULL);
  else if (run->ending == ENDING_COMPLETED && (totals->unexpected || edac_rose(totals->edac)))
    put_status(result, "completed", CODE_SUSPECT, NULL);
}

static json_t *percentiles(const struct histogram *histogram, const char *unit) {
  static const struct {
    const char *name;
    double share;
  } points[] = {{"p50", 0.5}, {"p99", 0.99}, {"max", 1}};
  json_t *object = json_object();
  for (size_t i = 0; i < COUNT_OF(points); i++) {
    json_t *key = json_sprintf("%s%s", points[i].name, unit);
    double seconds =
        histogram->count ? clock_seconds(histogram_percentile(histogram, points[i].share)) : NAN;
    json_object_set_new(object, json_string_value(key), json_figure(seconds));
    json_decref(key);
  }
  return object;
}

static json_t *times(const double *time_s, int ranks) {
  json_t *object = json_object();
  for (int i = 0; i < ACTIVITY_COUNT; i++)
    json_put(object, activity_names[i], json_figure(time_s[i] / ranks));
  return object;
}

static void put_speed(json_t *result, const struct run_record *run, const struct totals *totals) {
  double wall_s = clock_seconds(run->wall_ns);
  double all_s = 0;
  int largest = 0;
  for (int i = 0; i < ACTIVITY_COUNT; i++) {
    all_s += totals->time_s[i];
    largest = totals->time_s[i] > totals->time_s[largest] ? i : largest;
  }
  json_put(result, "wall_s", json_figure(wall_s));
  json_put(result, "step_seconds", percentiles(&run->step_ns, ""));
  json_put(result, "bytes.useful", json_total(totals->useful_bytes));
  json_put(result, "bytes.protection", json_total(totals->protection_bytes));
  json_put(result, "bytes.replay", json_total(totals->replay_bytes));
  json_put(
      result, "bandwidth.sustained_gbps",
      json_figure(run->steps_completed ? ratio((double)totals->useful_bytes / 1e9, wall_s) : NAN));
  json_put(result, "bandwidth.ceiling_gbps", json_figure(totals->ceiling_gbps));
  json_put(result, "bandwidth.bound_by",
           json_text(run->steps_completed ? activity_names[largest] : NULL));
  json_put(result, "time", times(totals->time_s, totals->ranks));
  json_put(result, "goodput", json_figure(ratio(all_s - totals->time_s[ACTIVITY_RECOVERY], all_s)));
  json_put(result, "data.stall_s", json_figure(clock_seconds(totals->stall_ns)));
}

void result_set_faults(json_t *result, const struct fault_counts *counts) {
  json_t *outcomes = json_object();
  uint64_t open = counts->planned;
  for (int i = 0; i < OUTCOME_COUNT; i++) {
    json_put(outcomes, outcome_names[i], json_count(counts->outcomes[i]));
    open -= counts->outcomes[i];
  }
  json_put(result, "faults.planned", json_count(counts->planned));
  json_put(result, "faults.outcomes", outcomes);
  json_put(result, "faults.open", json_count(open));
  json_put(result, "faults.collisions", json_count(counts->collisions));
}

static void put_faults(json_t *result, const struct run_record *run, const struct totals *totals) {
  json_t *recovery = json_object();
  result_set_faults(result, &totals->faults);
  json_put(result, "faults.unexpected", json_count(totals->unexpected));
  json_put(result, "faults.retired_bytes", json_count(totals->retired * PAGE_BYTES));
  if (totals->refused)
    json_array_append_new(json_at(result, "warnings"),
                          json_text("spare frames ran out (memory.spare_frames), so pages that "
                                    "keep failing stayed in use"));
  json_put(result, "faults.detection_latency", percentiles(&run->latency_ns, "_s"));
  for (int rung = 0; rung < RUNG_COUNT; rung++) {
    const struct rung_record *record = &run->rungs[rung];
    uint64_t count = record->total_ns.count;
    json_t *object = json_pack("{so}", "count", json_count(count));
    json_object_update_new(object, percentiles(&record->total_ns, "_s"));
    json_put(object, "phases", count ? phases_in_seconds(record->phases_ns, count) : json_null());
    json_put(recovery, rung_names[rung], object);
  }
  json_put(result, "recovery", recovery);
}

static void put_scrub(json_t *result, const struct run_record *run, const struct totals *totals) {
  double wall_s = clock_seconds(run->wall_ns);
  json_put(result, "scrub.bytes", json_total(totals->scrubbed_bytes));
  json_put(result, "scrub.passes", json_figure(totals->scrub_passes / totals->ranks));
  json_put(result, "scrub.gbps", json_figure(ratio((double)totals->scrubbed_bytes / 1e9, wall_s)));
  json_put(result, "scrub.time_share", json_figure(ratio(totals->scrub_s / totals->ranks, wall_s)));
}

static void put_messages(json_t *result, const struct totals *totals) {
  json_t *messages = json_object();
  json_t *bytes = json_object();
  for (int tag = 0; tag < TAG_RECORDS; tag++) {
    json_put(messages, tag_names[tag], json_total(totals->messages[tag]));
    json_put(bytes, tag_names[tag], json_total(totals->sent_bytes[tag]));
  }
  json_put(result, "sync.max_staleness", json_count(0)); /* a stale acquire ends the run */
  json_put(result, "cache.hit_rate",
           json_figure(ratio((double)totals->hits, (double)totals->acquired)));
  json_put(result, "cache.messages", messages);
  json_put(result, "cache.message_bytes", bytes);
}

static json_t *host_entry(const struct run_record *run, const struct rank_record *first) {
  struct totals totals = total_of(run, first->host_index);
  json_t *host = json_object();
  json_put(host, "name", json_text(first->host.name));
  json_put(host, "ranks", json_integer(totals.ranks));
  json_put(host, "gbps", json_figure(totals.busy_gbps));
  json_put(host, "ceiling_gbps", json_figure(totals.ceiling_gbps));
  json_put(host, "covered_fraction",
           json_figure(ratio((double)totals.state_bytes, (double)first->host.total_bytes)));
  const struct rank_record *edac = totals.edac;
  char reason[256] = "";
  if (totals.unexpected)
    text_append(reason, sizeof reason, "errors that no injected fault explains: %" PRIu64,
                totals.unexpected);
  if (edac_rose(edac))
    text_append(
        reason, sizeof reason,
        "%sEDAC counted %" PRIu64 " corrected and %" PRIu64 " uncorrected errors, last on %s",
        reason[0] ? "; " : "", edac->edac.corrected, edac->edac.uncorrected, edac->edac_label);
  json_put(host, "edac_ce", edac ? json_count(edac->edac.corrected) : json_null());
  json_put(host, "edac_ue", edac ? json_count(edac->edac.uncorrected) : json_null());
  json_put(host, "unexpected", json_count(totals.unexpected));
  json_put(host, "verdict", json_text(reason[0] ? "suspect" : "ok"));
  json_put(host, "reason", json_text(reason));
  return host;
}

static json_t *rank_entry(const struct rank_record *record, int rank) {
  struct totals totals = {0};
  json_t *entry = json_object();
  add_rank(&totals, record);
  json_put(entry, "rank", json_integer(rank));
  json_put(entry, "host", json_text(record->host.name));
  json_put(entry, "stage", json_integer(record->place.stage));
  json_put(entry, "replica", json_integer(record->place.replica));
  json_put(entry, "bound", json_boolean(record->bound));
  json_put(entry, "busy_s", json_figure(busy_s(record)));
  json_put(entry, "gbps", json_figure(busy_gbps(record)));
  json_put(entry, "time", times(totals.time_s, 1));
  json_put(entry, "useful_bytes", json_count(record->useful_bytes));
  json_put(entry, "planned_bytes", json_count(record->planned_bytes));
  json_put(entry, "peak_rss_bytes",
           record->peak_rss_bytes ? json_count(record->peak_rss_bytes) : json_null());
  json_put(entry, "huge_page_bytes", json_count(record->huge_page_bytes));
  json_put(entry, "unexpected", json_count(record->unexpected));
  return entry;
}

json_t *result_hosts(const struct run_record *run) {
  json_t *hosts = json_array();
  for (int rank = 0; rank < run->rank_count; rank++)
    if ((size_t)run->ranks[rank].host_index == json_array_size(hosts))
      json_array_append_new(hosts, host_entry(run, &run->ranks[rank]));
  return hosts;
}

static void put_ranks(json_t *result, const struct run_record *run) {
  json_t *ranks = json_array();
  int slowest = 0;
  for (int rank = 0; rank < run->rank_count; rank++) {
    const struct rank_record *record = &run->ranks[rank];

    json_array_append_new(ranks, rank_entry(record, rank));
    slowest = busy_s(record) > busy_s(&run->ranks[slowest]) ? rank : slowest;
  }
  json_put(result, "slowest_rank", run->steps_completed ? json_integer(slowest) : json_null());
  json_put(result, "hosts", result_hosts(run));
  json_put(result, "ranks", ranks);
}

json_t *result_build(const struct run_record *run) {
  struct totals totals = total_of(run, -1);
  json_t *result = result_begin(run->ending, &run->error);
  put_verdict(result, run, &totals);
  json_put(result, "steps_completed", json_count(run->steps_completed));
  json_put(result, "digest", run->has_digest ? json_hex(run->digest) : json_null());
  json_put(result, "loss.first", json_figure(run->first_loss));
  json_put(result, "loss.last", json_figure(run->last_loss));
  json_object_update_new(result, json_deep_copy(run->setting));
  put_speed(result, run, &totals);
  json_put(result, "memory.planned_bytes", json_count(totals.planned_bytes));
  json_put(result, "memory.peak_rss_bytes",
           totals.peak_rss_bytes ? json_count(totals.peak_rss_bytes) : json_null());
  put_faults(result, run, &totals);
  put_scrub(result, run, &totals);
  put_messages(result, &totals);
  put_ranks(result, run);
  return result;
}

bool result_is_campaign(const json_t *result) {
  return json_at(result, "trials") != NULL;
}

bool result_is_running(const json_t *result) {
  return strcmp(json_text_at(result, "status"), "running") == 0;
}

enum exit_code result_exit_code(const json_t *result) {
  const json_t *code = json_at(result, "exit_code");
  return json_is_integer(code) ? (enum exit_code)json_integer_value(code) : CODE_SYSTEM;
}
