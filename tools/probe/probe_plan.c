/* Which sizes a probe measures, and whether the hosts have room for them. */
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "tools/probe/probe.h"

#define LEAST_LARGE_BYTES (256 * MIB)
#define PROCESS_BYTES (16 * MIB) /* what a rank takes besides its buffers */

const struct probe_kind *const probe_kinds[] = {[PROBE_BANDWIDTH] = &probe_bandwidth,
                                                [PROBE_LATENCY] = &probe_latency,
                                                [PROBE_LOADED] = &probe_loaded,
                                                [PROBE_COMM] = &probe_comm,
                                                [PROBE_GPU] = &probe_gpu};

uint64_t probe_largest_bytes(const struct probe *probe) {
  return probe->sizes[probe->size_count - 1];
}

uint64_t probe_beyond_caches_bytes(const struct probe *probe) {
  uint64_t bytes = max_u64(LEAST_LARGE_BYTES, 4 * probe->cache_bytes);
  for (int host = 0; host < probe->site.host_count; host++)
    bytes = max_u64(bytes, 8 * probe->site.hosts[host].facts.cache_bytes /
                               (uint64_t)probe->site.hosts[host].ranks);
  return round_up(bytes, MIB);
}

uint64_t probe_bytes_for_each(const struct probe *probe, int rank, uint64_t size_bytes) {
  (void)probe;
  (void)rank;
  return size_bytes;
}

/* The least that any host has available for each buffer. */
static uint64_t room_bytes(const struct probe *probe) {
  bool one = probe_kinds[probe->settings.id]->one_buffer_a_host;
  uint64_t room = UINT64_MAX;
  for (const struct site_host *host = probe->site.hosts;
       host < probe->site.hosts + probe->site.host_count; host++)
    room = min_u64(room, host->facts.available_bytes / (uint64_t)(one ? 1 : host->ranks));
  return room;
}

/* `share` is how much of what is available may be taken. */
static bool check_room(const struct probe *probe, uint64_t size_bytes, double share,
                       struct error *error) {
  const struct site *site = &probe->site;
  const struct probe_kind *kind = probe_kinds[probe->settings.id];
  double *needs = calloc((size_t)site->host_count, sizeof *needs);
  bool ok = needs || fail_memory(error);
  for (int rank = 0; ok && rank < site->ranks; rank++) {
    double *need = &needs[site->host_of[rank]];
    bool holds = !kind->one_buffer_a_host || *need == 0;
    *need += (double)(PROCESS_BYTES + (holds ? kind->rank_bytes(probe, rank, size_bytes) : 0));
  }
  for (int host = 0; ok && host < site->host_count; host++) {
    const struct host_facts *facts = &site->hosts[host].facts;
    ok = needs[host] <= share * (double)facts->available_bytes ||
         fail_input(error,
                    "a size of %s needs %.3g GB on %s, which has %s available; use a smaller one, "
                    "or fewer ranks",
                    spell_size(size_bytes).text, needs[host] / 1e9, facts->name,
                    show_size(facts->available_bytes).text);
  }
  free(needs);
  return ok;
}

static uint64_t usual_bytes(const struct probe *probe) {
  const struct probe_kind *kind = probe_kinds[probe->settings.id];
  struct error ignored;
  uint64_t bytes = kind->usual_bytes(probe);
  while (bytes > MIB && !check_room(probe, bytes, 0.5, &ignored))
    bytes /= 2;
  return bytes;
}

static void list_sizes(struct probe *probe, uint64_t smallest, uint64_t largest, uint64_t unit) {
  probe->size_count = 0;
  for (int step = 0; smallest < largest && probe->size_count < PROBE_MOST_SIZES - 1; step++) {
    double exact = (double)smallest * exp2(step / probe->settings.per_doubling);
    if (exact >= (double)largest)
      break;
    uint64_t bytes = (uint64_t)exact / unit * unit;
    if (probe->size_count == 0 || bytes > probe_largest_bytes(probe))
      probe->sizes[probe->size_count++] = bytes;
  }
  probe->sizes[probe->size_count++] = largest;
}

bool probe_plan(struct probe *probe, struct error *error) {
  const struct probe_settings *settings = &probe->settings;
  const struct probe_kind *kind = probe_kinds[settings->id];
  bool single = probe_settings_give(settings, "size") || settings->per_doubling == 0;
  const char *key = single ? "size" : "max_size";
  struct amount asked = single ? settings->size : settings->max_size;
  if (kind->check && !kind->check(probe, error))
    return false;
  uint64_t largest = asked.bytes       ? asked.bytes
                     : asked.share > 0 ? (uint64_t)(asked.share * (double)room_bytes(probe))
                                       : max_u64(settings->min_bytes, usual_bytes(probe));
  if (largest < kind->least_bytes || largest > kind->most_bytes)
    return fail_input(error, "%s: %s is out of range; use %s to %s",
                      probe_settings_give(settings, key) ? key : "min_size",
                      spell_size(largest).text, spell_size(kind->least_bytes).text,
                      spell_size(kind->most_bytes).text);
  if (probe_settings_give(settings, "min_size") && settings->min_bytes > largest)
    return fail_input(error, "min_size: is more than max_size, %s", spell_size(largest).text);
  largest -= largest % kind->unit_bytes;
  list_sizes(probe, single ? largest : settings->min_bytes, largest, kind->unit_bytes);
  if (probe_settings_give(settings, "stride") && settings->stride_bytes >= largest)
    return fail_input(error, "stride: has no effect unless it is less than the largest size, %s",
                      spell_size(largest).text);
  return check_room(probe, largest, 1, error);
}
