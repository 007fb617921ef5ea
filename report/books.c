#include "report/books.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/numbers.h"
#include "base/statistics.h"
#include "base/text.h"

/* A straggler is busy for this many times the usual, and for at least this much longer. */
#define STRAGGLER_RATIO 1.5
#define STRAGGLER_LEAST_S 0.05

/* A run that has met no failure has no evidence that they are frequent. */
#define ASSUMED_MTBF_S 86400.0
#define ASSUMED_LEAST_INTERVAL_S 60.0

void books_start(struct books *books) {
  memset(books, 0, sizeof *books);
  books->notes = json_array();
  books->kept.first_loss = books->kept.last_loss = NAN;
  books->series.width_ns = NS_PER_S / 8;
}

void books_free(struct books *books) {
  json_decref(books->identity);
  json_decref(books->notes);
  free(books->hosts);
  free(books->marks);
  memset(books, 0, sizeof *books);
}

int books_host(struct books *books, const char *name) {
  for (size_t i = books->host_count; i-- > 0;)
    if (strcmp(books->hosts[i].name, name) == 0)
      return (int)i;
  struct host_record *grown = array_grow(books->hosts, books->host_count, sizeof *grown);
  if (!grown)
    return -1;
  books->hosts = grown;
  grown[books->host_count] = (struct host_record){.gbps = NAN, .ceiling_gbps = NAN};
  text_format(grown[books->host_count].name, sizeof grown->name, "%s", name);
  return (int)books->host_count++;
}

void books_note(struct books *books, const char *text) {
  if (json_array_size(books->notes) == MAX_NOTES) /* the first few and the latest say the most */
    json_array_remove(books->notes, MAX_NOTES / 2);
  json_array_append_new(books->notes, json_text(text));
}

void rung_record_add(struct rung_record *record, const uint64_t *phases_ns) {
  uint64_t total_ns = 0;
  for (int phase = 0; phase < PHASE_COUNT; phase++) {
    record->phases_ns[phase] += phases_ns[phase];
    total_ns += phases_ns[phase];
  }
  histogram_add(&record->total_ns, total_ns);
}

double counters_busy_s(const struct counters *counters) {
  return clock_seconds(counters->time_ns[ACTIVITY_COMPUTE] + counters->time_ns[ACTIVITY_MEMORY] +
                       counters->time_ns[ACTIVITY_DATA]);
}

double counters_gbps(const struct counters *counters) {
  return counters->useful_bytes ? (double)counters->useful_bytes / 1e9 / counters_busy_s(counters)
                                : NAN;
}

/* A rank that is not listed takes the place of the one that has cost least. */
static void add_straggler(struct run_record *run, int rank, double busy_s, double usual_s) {
  struct straggler *all = run->books.stragglers;
  struct straggler *found = NULL;
  struct straggler *least = all;
  int host = run->ranks[rank].host_index;
  for (struct straggler *other = all; other < all + MAX_STRAGGLERS; other++) {
    found = other->steps && other->rank == rank && other->host_index == host ? other : found;
    least = other->lost_s < least->lost_s ? other : least;
  }
  struct straggler before = found ? *found : (struct straggler){0};
  *(found ? found : least) = (struct straggler){rank,
                                                host,
                                                before.steps + 1,
                                                run->books.kept.steps + 1,
                                                before.lost_s + busy_s - usual_s,
                                                busy_s,
                                                usual_s,
                                                true};
}

static double busy_since_s(const struct run_record *run, const struct tick *ticks, int rank) {
  return counters_busy_s(&ticks[rank].counters) - counters_busy_s(&run->counters[rank]);
}

/* Ranks of one stage do the same work. A rank that is alone in its stage is held to its own past.
 */
static void find_stragglers(struct run_record *run, const struct tick *ticks) {
  for (int i = 0; i < MAX_STRAGGLERS; i++)
    run->books.stragglers[i].just_now = false;
  for (int first = 0, end = 0; first < run->rank_count; first = end) {
    double total_s = 0;
    for (end = first; end < run->rank_count && (end == first || run->ranks[end].place.replica > 0);
         end++)
      total_s += busy_since_s(run, ticks, end);
    for (int rank = first; rank < end; rank++) {
      const struct counters *past = &run->counters[rank];
      double busy_s = busy_since_s(run, ticks, rank);
      double usual_s = end - first > 1 ? (total_s - busy_s) / (end - first - 1)
                       : past->steps   ? counters_busy_s(past) / (double)past->steps
                                       : busy_s;
      if (ticks[rank].finished &&
          busy_s > fmax(STRAGGLER_RATIO * usual_s, usual_s + STRAGGLER_LEAST_S))
        add_straggler(run, rank, busy_s, usual_s);
    }
  }
}

/* Returns how much each counter rose. */
static struct counters enter_rank(struct run_record *run, int rank, const struct counters *now) {
  uint64_t rises[COUNTER_COUNT];
  uint64_t before[COUNTER_COUNT];
  struct counters risen;
  memcpy(rises, now, sizeof rises);
  memcpy(before, &run->counters[rank], sizeof before);
  for (size_t i = 0; i < COUNTER_COUNT; i++) {
    rises[i] -= min_u64(rises[i], before[i]); /* a campaign's start again with each trial */
    run->books.sums[i] += rises[i];
  }
  run->counters[rank] = *now;
  memcpy(&risen, rises, sizeof risen);
  return risen;
}

static void realign(struct books *books) {
  double *time_s = books->kept.time_s;
  time_s[ACTIVITY_RECOVERY] = clock_seconds(books->wall_ns);
  for (int i = 0; i < ACTIVITY_COUNT; i++)
    time_s[ACTIVITY_RECOVERY] -= i == ACTIVITY_RECOVERY ? 0 : time_s[i];
  time_s[ACTIVITY_RECOVERY] = fmax(0, time_s[ACTIVITY_RECOVERY]);
}

/* As in the theory, a worker is idle from its last operation until every worker's has ended. */
static void enter_pipeline(struct run_record *run, const struct tick *ticks) {
  uint64_t longest_ns = 0;
  for (int rank = 0; rank < run->rank_count; rank++)
    longest_ns = max_u64(longest_ns, ticks[rank].step.passes_ns);
  for (const struct tick *tick = ticks; tick < ticks + run->rank_count; tick++) {
    if (tick->finished && tick->step.passes_ns > 0) {
      run->books.pipeline_busy_s += clock_seconds(tick->step.busy_ns);
      run->books.pipeline_s += clock_seconds(longest_ns);
    }
  }
}

uint64_t books_enter(struct run_record *run, const struct tick *ticks, bool stepped) {
  struct books *books = &run->books;
  uint64_t useful_bytes = 0;
  uint64_t stall_ns = 0;
  int workers = 0;
  for (int rank = 0; rank < run->rank_count; rank++)
    workers += run->ranks[rank].place.role == ROLE_WORKER;
  if (stepped) {
    find_stragglers(run, ticks);
    enter_pipeline(run, ticks);
  }
  for (int rank = 0; rank < run->rank_count; rank++) {
    struct counters risen = enter_rank(run, rank, &ticks[rank].counters);
    struct host_record *host = &books->hosts[run->ranks[rank].host_index];
    if (risen.traced_bursts) /* its files take the place of any before */
      books->sums[COUNTER(traced_bursts)] = risen.traced_bursts;
    host->unexpected += risen.unexpected;
    host->edac.corrected += risen.edac.corrected;
    host->edac.uncorrected += risen.edac.uncorrected;
    for (int i = 0; i < ACTIVITY_COUNT && run->ranks[rank].place.role == ROLE_WORKER; i++)
      books->kept.time_s[i] += clock_seconds(risen.time_ns[i]) / workers;
    books->kept.pushes_sent += risen.pushes_sent;
    books->kept.pushes_applied += risen.pushes_applied;
    books->scrub_s += clock_seconds(risen.scrub_ns) / run->rank_count;
    books->scrub_passes += (double)risen.scrubbed_bytes /
                           (double)max_u64(1, run->ranks[rank].scrub_pass_bytes) / run->rank_count;
    useful_bytes += risen.useful_bytes;
    books->max_staleness = max_u64(books->max_staleness, ticks[rank].max_staleness);
    books->kept.wrong_step =
        books->kept.wrong_step ? books->kept.wrong_step : ticks[rank].wrong_step;
    stall_ns = max_u64(stall_ns, risen.stall_ns);
  }
  books->stall_s += clock_seconds(stall_ns);
  books->wall_ns = max_u64(books->wall_ns, ticks[0].step.wall_ns);
  if (books->realign)
    realign(books);
  books->realign &= !stepped;
  return useful_bytes;
}

static void add_to_series(struct series *series, const struct step_record *step) {
  while (step->t_ns / series->width_ns >= SERIES_POINTS) {
    series->width_ns *= 2;
    for (int i = 0; i < SERIES_POINTS; i++) {
      bool used = i < SERIES_POINTS / 2;
      series->bytes[i] = used ? series->bytes[2 * i] + series->bytes[2 * i + 1] : 0;
      series->seconds[i] = used ? series->seconds[2 * i] + series->seconds[2 * i + 1] : 0;
    }
  }
  series->bytes[step->t_ns / series->width_ns] += (double)step->useful_bytes;
  series->seconds[step->t_ns / series->width_ns] += clock_seconds(step->duration_ns);
}

void books_add_step(struct books *books, const struct step_record *step) {
  struct kept *kept = &books->kept;
  kept->steps = step->step;
  kept->useful_bytes += step->useful_bytes;
  kept->first_loss = step->step == 1 ? step->loss : kept->first_loss;
  kept->last_loss = step->loss;
  histogram_add(&kept->step_ns, step->duration_ns);
  add_to_series(&books->series, step);
  books->last = *step;
  books->wall_ns = max_u64(books->wall_ns, step->t_ns);
  books->retries = step->step > books->furthest_step ? 0 : books->retries;
  books->furthest_step = max_u64(books->furthest_step, step->step);
}

void books_take_back(struct books *books, const struct kept *kept) {
  if (books->kept.useful_bytes > kept->useful_bytes)
    books->sums[COUNTER(replay_bytes)] += books->kept.useful_bytes - kept->useful_bytes;
  books->kept = *kept;
  books->realign = true;
  realign(books);
}

void books_forget_open_faults(struct books *books) {
  books->sums[COUNTER(faults.planned)] = 0;
  for (size_t i = 0; i < OUTCOME_COUNT; i++)
    books->sums[COUNTER(faults.planned)] += books->sums[COUNTER(faults.outcomes) + i];
}

static uint64_t count_restores(const struct books *books) {
  const struct comeback *comeback = &books->comeback;
  return books->rungs[RUNG_ROLLBACK].total_ns.count + books->rungs[RUNG_RELAUNCH].total_ns.count +
         (comeback->open && comeback->rung != RUNG_REPLACE);
}

double books_mtbf_s(const struct books *books) {
  uint64_t failures = count_restores(books);
  double wall_s = clock_seconds(books->wall_ns);
  return failures ? wall_s / (double)failures : fmax(wall_s, ASSUMED_MTBF_S);
}

double books_daly_s(const struct books *books) {
  const struct histogram *stalls = &books->checkpoints.stall_ns;
  if (!stalls->count)
    return NAN;
  double stall_s = clock_seconds(histogram_percentile(stalls, 0.5));
  double interval_s = daly_interval_s(stall_s, books_mtbf_s(books));
  return count_restores(books) ? interval_s : fmax(interval_s, ASSUMED_LEAST_INTERVAL_S);
}
