/* The reads and writes of the `stream` back end as GPU kernels: one launch for a span, and as few
 * as possible for the rows of a table. */
#include "base/numbers.h"
#include "base/random.h"
#include "memory/device/fused_ops.h"
#include "workload/compute/stream_device.h"

void stream_gpu_allocate(struct stream *stream, const struct partition *partition,
                         struct arena *arena) {
  const struct shape *shape = &partition->model->shape;
  uint64_t tokens = batch_tokens(&partition->batch);
  stream->spans = arena_alloc(arena, tokens, sizeof *stream->spans);
  stream->wave = arena_alloc(arena, tokens, sizeof *stream->wave);
  stream->sums = arena_alloc(arena, tokens, sizeof *stream->sums);
  stream->waves = arena_alloc(arena, tokens, sizeof *stream->waves);
  stream->last_waves =
      arena_alloc(arena, max_u64(shape->vocabulary, shape->positions), sizeof *stream->last_waves);
}

static void run(struct compute *compute, const struct fused_op *work) {
  if (!compute->halted)
    compute->halted = !fused_run(compute->server->ctx.memory->device->gpu, work);
  compute_poll(compute);
}

/* A sum changes nothing, so it can be run again once its damage has been repaired. It reads from
 * within `span`. */
static void run_sum(struct compute *compute, const struct fused_op *work, struct span span) {
  const struct region *region = &compute->server->ctx.memory->regions[span.region];
  while (!compute->halted) {
    uint64_t moved_before = region->moved_bytes;
    if (fused_run(region->device->gpu, work))
      break;
    compute_repair(compute, span, region->moved_bytes - moved_before);
  }
  compute_poll(compute);
}

static struct fused_operand operand_at(const struct compute *compute, enum region_id region,
                                       uint64_t offset) {
  return (struct fused_operand){&compute->server->ctx.memory->regions[region], offset, NULL};
}

/* A sum over part of the acquired tensor, as it is stored. */
static struct fused_op sum_of_weights(const struct compute *compute, uint64_t into,
                                      uint64_t bytes) {
  const struct shard_map *map = &compute->partition->shards;
  return (struct fused_op){
      .op = {.kind = GPU_SUM, .bytes = shards_narrow(map, bytes), .sums_bf16 = map->bf16},
      .operands = {operand_at(compute, REGION_WEIGHTS,
                              shards_narrow(map, compute->position.weights_offset + into))}};
}

static uint64_t gpu_sum(struct compute *compute, struct span span) {
  uint64_t sum = 0;
  struct fused_op work = {.op = {.kind = GPU_SUM, .bytes = span.bytes},
                          .operands = {operand_at(compute, span.region, span.offset)}};
  if (span.region == REGION_WEIGHTS)
    work = sum_of_weights(compute, span.offset, span.bytes);
  work.sums = &sum;
  run_sum(compute, &work, (struct span){span.region, work.operands[0].offset, work.op.bytes});
  return sum;
}

static uint64_t gpu_write(struct compute *compute, struct span span, struct noise_write noise) {
  uint64_t sum = 0;
  run(compute, &(struct fused_op){.op = {.kind = GPU_NOISE,
                                         .bytes = span.bytes,
                                         .span.state = noise.state,
                                         .accumulates = noise.accumulates,
                                         .sums = noise.sums,
                                         .padding_at = (int64_t)noise.padding_at},
                                  .operands = {operand_at(compute, span.region, span.offset)},
                                  .sums = &sum});
  return sum;
}

static void gpu_read_rows(struct stream *stream, const struct tensor *table) {
  struct compute *compute = stream->compute;
  struct fused_op work = sum_of_weights(compute, 0, table_window(table, 0).bytes);
  work.spans = stream->spans;
  work.span_count = batch_tokens(&compute->partition->batch);
  work.sums = stream->sums;
  for (uint64_t i = 0; i < work.span_count; i++)
    stream->spans[i].offset = shards_narrow(
        &compute->partition->shards, table_window(table, compute_row(compute, table, i)).offset);
  uint64_t stored_bytes = shards_narrow(&compute->partition->shards, table->bytes);
  run_sum(compute, &work, (struct span){REGION_WEIGHTS, work.operands[0].offset, stored_bytes});
  for (uint64_t i = 0; i < work.span_count; i++)
    stream->state = random_at(stream->state, stream->sums[i]);
}

/* Sorts the tokens into waves, each of which is one launch, and returns how many there are. Floats
 * must be added in order, so a token goes in a later wave than any earlier token whose window may
 * overlap its own. `last_waves` is all zeros before and after. */
static uint32_t sort_into_waves(const struct compute *compute, struct stream *stream,
                                const struct tensor *table) {
  uint64_t tokens = batch_tokens(&compute->partition->batch);
  uint64_t row_bytes = table->columns * sizeof(float);
  uint64_t window_bytes = table_window(table, 0).bytes;
  uint64_t reach = window_bytes == row_bytes ? 0 : divide_up(2 * window_bytes, row_bytes);
  uint32_t waves = 0;
  for (uint64_t i = 0; i < tokens; i++) {
    uint64_t row = compute_row(compute, table, i);
    uint32_t last = 0;
    for (uint64_t near = row - min_u64(row, reach); near <= min_u64(table->rows - 1, row + reach);
         near++)
      last = (uint32_t)max_u64(last, stream->last_waves[near]);
    stream->waves[i] = stream->last_waves[row] = last + 1;
    waves = (uint32_t)max_u64(waves, last + 1);
  }
  for (uint64_t i = 0; i < tokens; i++)
    stream->last_waves[compute_row(compute, table, i)] = 0;
  return waves;
}

static void gpu_add_rows(struct stream *stream, const struct tensor *table, uint64_t padding_at) {
  struct compute *compute = stream->compute;
  uint64_t tokens = batch_tokens(&compute->partition->batch);
  struct fused_op work = {
      .op = {.kind = GPU_NOISE,
             .bytes = table_window(table, 0).bytes,
             .accumulates = true,
             .padding_at = (int64_t)padding_at},
      .operands = {operand_at(compute, REGION_GRADIENTS, compute_gradient_offset(compute, table))},
      .spans = stream->wave};
  for (uint64_t i = 0; i < tokens; i++) {
    stream->state = random_at(stream->state, 0);
    stream->spans[i] = (struct gpu_span){table_window(table, compute_row(compute, table, i)).offset,
                                         stream->state};
  }
  uint32_t waves = sort_into_waves(compute, stream, table);
  for (uint32_t wave = 1; wave <= waves; wave++) {
    work.span_count = 0;
    for (uint64_t i = 0; i < tokens; i++)
      if (stream->waves[i] == wave)
        stream->wave[work.span_count++] = stream->spans[i];
    run(compute, &work);
  }
}

const struct stream_device stream_device_gpu = {gpu_sum, gpu_write, gpu_read_rows, gpu_add_rows};
