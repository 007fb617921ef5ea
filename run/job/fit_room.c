#include "run/job/fit_room.h"

#include "run/job/engine.h"
#include "run/job/job_gpu.h"

static uint64_t limit_of(const struct site_host *host, struct amount amount) {
  uint64_t available = host->facts.available_bytes;
  uint64_t usable = available - min_u64(available, (uint64_t)host->ranks * RUNTIME_BYTES);
  return amount.bytes ? amount.bytes
                      : min_u64(usable, (uint64_t)(amount.share * (double)available));
}

static struct tightest tighter(struct tightest a, struct tightest b) {
  return (double)b.need_bytes - (double)b.limit_bytes > (double)a.need_bytes - (double)a.limit_bytes
             ? b
             : a;
}

/* Under cuda the amount is of the GPUs' memory, and the host's need only suffice. */
static struct tightest tightest_on(const struct job *job, int host, struct amount amount) {
  const struct site *site = job->site;
  const struct site_host *it = &site->hosts[host];
  bool on_gpu = job_is_on_gpu(job);
  struct tightest own = {host, 0, limit_of(it, on_gpu ? (struct amount){.share = 1} : amount),
                         false};
  struct tightest gpus = {
      host, 0, amount.bytes ? amount.bytes : (uint64_t)(amount.share * (double)it->gpu_bytes),
      true};
  for (int rank = 0; rank < site->ranks; rank++) {
    struct budget budget =
        site->host_of[rank] == host ? engine_budget(job, rank) : (struct budget){0};
    own.need_bytes += budget.total_bytes - budget.device_bytes;
    gpus.need_bytes = max_u64(gpus.need_bytes, (uint64_t)it->ranks * budget.device_bytes);
  }
  return on_gpu && own.need_bytes <= own.limit_bytes ? gpus : own;
}

struct tightest fit_find_tightest(const struct job *job, struct amount amount) {
  struct tightest tightest = tightest_on(job, 0, amount);
  for (int host = 1; host < job->site->host_count; host++)
    tightest = tighter(tightest, tightest_on(job, host, amount));
  return tightest;
}

static bool has_room_on(const struct job *job, int host) {
  struct tightest tightest = tightest_on(job, host, (struct amount){.share = 1});
  return tightest.need_bytes <= tightest.limit_bytes;
}

/* The first and the last stage need the most, so looking at their hosts first saves time. */
bool fit_has_room(const struct job *job) {
  int last = job->site->host_count - 1;
  bool has_room = has_room_on(job, last);
  for (int host = 0; has_room && host < last; host++)
    has_room = has_room_on(job, host);
  return has_room;
}
