#include "workload/data/loader.h"

#include "base/clock.h"
#include "base/random.h"
#include "base/units.h"

const char *const sample_order_names[] = {"random", "sequential", NULL};

void loader_allocate(struct loader *loader, const struct loader_options *options,
                     struct arena *arena) {
  const struct partition *partition = options->partition;
  uint64_t bytes = partition_region_bytes(partition, options->rank, REGION_DATA);
  *loader = (struct loader){.options = *options};
  loader->samples = bytes ? partition->batch.microbatches * partition->batch.micro_size : 0;
  loader->staging = arena_alloc(arena, bytes, 1);
  loader->refetched = arena_alloc(arena, partition_tokens(partition, 0).bytes, 1);
  loader->reads = arena_alloc(arena, loader->samples, sizeof *loader->reads);
}

uint64_t loader_sample_start(const struct loader_options *options, uint64_t index) {
  const struct partition *partition = options->partition;
  uint64_t length = partition->batch.seq_len * (uint64_t)partition->shards.mesh.context;
  if (options->order == ORDER_SEQUENTIAL)
    return index % ((options->file->count - 1) / length) * length;
  struct random random = {random_key(options->seed, PURPOSE_SAMPLES, 0), index};
  return random_below(&random, options->file->count - length);
}

static uint64_t sample_tokens(const struct loader *loader) {
  return loader->options.partition->batch.seq_len + 1;
}

/* Reads one of a replica's samples for a step, or on the context axis this rank's part of it. The
 * replica is `shift` places after this rank's. */
static bool read_sample(const struct loader *loader, uint64_t step, int shift, uint64_t sample,
                        uint32_t *out, struct error *error) {
  const struct mesh *mesh = &loader->options.partition->shards.mesh;
  struct mesh_coords place = mesh_place(mesh, loader->options.rank);
  int replica = (place.replica + shift) % mesh->replicas;
  uint64_t before = ((step - 1) * (uint64_t)mesh->replicas + (uint64_t)replica) * loader->samples;
  uint64_t first = loader_sample_start(&loader->options, before + sample) +
                   (uint64_t)place.context * loader->options.partition->batch.seq_len;
  return token_file_read(loader->options.file, first, sample_tokens(loader), out, error);
}

static uint32_t *staged(const struct loader *loader, uint64_t sample) {
  const struct partition *partition = loader->options.partition;
  uint64_t size = partition->batch.micro_size;
  uint8_t *microbatch = loader->staging + partition_tokens(partition, sample / size).offset;
  return (uint32_t *)microbatch + sample % size * sample_tokens(loader);
}

/* Runs on one of libuv's threads. */
static void read_ahead(uv_work_t *work) {
  struct sample_read *read = work->data;
  const struct loader *loader = work->loop->data;
  struct error ignored;
  read->arrived =
      read_sample(loader, read->step, 0, read->sample, staged(loader, read->sample), &ignored);
}

static void on_read(uv_work_t *work, int status) {
  struct loader *loader = work->loop->data;
  (void)status; /* It reports only a cancelled read, and no read is cancelled. */
  loader->reads_pending--;
}

static void prefetch(struct loader *loader, uint64_t step) {
  if (loader->options.file->fd < 0 || step > loader->options.last_step)
    return;
  for (uint64_t sample = 0; sample < loader->samples; sample++) {
    struct sample_read *read = &loader->reads[sample];
    *read = (struct sample_read){.work.data = read, .step = step, .sample = sample};
    if (uv_queue_work(&loader->loop, &read->work, read_ahead, on_read) == 0)
      loader->reads_pending++;
  }
  loader->prefetched_step = step;
}

bool loader_start(struct loader *loader, uint64_t first_step, struct error *error) {
  int status = uv_loop_init(&loader->loop);
  if (status != 0)
    return fail_system(error, "cannot start reading tokens: %s", uv_strerror(status));
  loader->loop.data = loader;
  loader->started = true;
  prefetch(loader, first_step);
  return true;
}

static bool await_reads(struct loader *loader, struct error *error) {
  struct comm *comm = loader->options.comm;
  uint64_t progress_ns = clock_now_ns();
  for (;;) {
    uint64_t pending = loader->reads_pending;
    uv_run(&loader->loop, UV_RUN_NOWAIT);
    if (loader->reads_pending == 0)
      return true;
    if (loader->reads_pending < pending)
      progress_ns = clock_now_ns();
    uint64_t waited_ns = clock_now_ns() - progress_ns;
    if (waited_ns > comm_world(comm)->timeout_ns)
      return fail_system(error, "%s gave no data for %s (recovery.timeout)",
                         loader->options.file->path.text,
                         show_seconds(clock_seconds(waited_ns)).text);
    comm_poll(comm);
    clock_back_off(waited_ns);
  }
}

bool loader_stop(struct loader *loader) {
  struct error ignored;
  if (!loader->started)
    return true;
  loader->started = false;
  if (!await_reads(loader, &ignored)) {
    token_file_abandon(loader->options.file);
    return false;
  }
  return uv_loop_close(&loader->loop) == 0;
}

bool loader_deliver(struct loader *loader, uint64_t step, struct error *error) {
  uint64_t start_ns = clock_now_ns();
  loader->replica_shift = 0;
  if (!await_reads(loader, error))
    return false;
  if (loader->prefetched_step == step)
    loader->stall_ns += clock_now_ns() - start_ns;
  for (uint64_t sample = 0; sample < loader->samples; sample++) {
    /* A read that failed is done again on this thread, which can report what is wrong. */
    bool arrived = loader->prefetched_step == step && loader->reads[sample].arrived;
    if (!arrived && !read_sample(loader, step, 0, sample, staged(loader, sample), error))
      return false;
  }
  region_store(loader->options.region, 0, loader->options.region->bytes, loader->staging);
  prefetch(loader, step + 1);
  return true;
}

bool loader_refetch(struct loader *loader, uint64_t step, struct span span, struct error *error) {
  const struct partition *partition = loader->options.partition;
  uint64_t size = partition->batch.micro_size;
  uint64_t bytes = partition_tokens(partition, 0).bytes;
  for (uint64_t microbatch = span.offset / bytes; microbatch * bytes < span.offset + span.bytes;
       microbatch++) {
    for (uint64_t i = 0; i < size; i++)
      if (!read_sample(loader, step, loader->replica_shift, microbatch * size + i,
                       loader->refetched + i * sample_tokens(loader), error))
        return false;
    region_store(loader->options.region, microbatch * bytes, bytes, loader->refetched);
  }
  return true;
}

bool loader_reload(struct loader *loader, uint64_t step, int shift, struct error *error) {
  loader->replica_shift = shift;
  return loader_refetch(loader, step, (struct span){REGION_DATA, 0, loader->options.region->bytes},
                        error);
}
