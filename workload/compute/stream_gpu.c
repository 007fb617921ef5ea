#include "workload/compute/stream_gpu.h"

#include "base/numbers.h"
#include "base/random.h"
#include "memory/device/fused_ops.h"

void stream_rows_allocate(struct stream_rows *rows, const struct partition *partition,
                          struct arena *arena) {
  const struct shape *shape = &partition->model->shape;
  uint64_t tokens = batch_tokens(&partition->batch);
  rows->spans = arena_take(arena, tokens, sizeof *rows->spans);
  rows->wave = arena_take(arena, tokens, sizeof *rows->wave);
  rows->sums = arena_take(arena, tokens, sizeof *rows->sums);
  rows->waves = arena_take(arena, tokens, sizeof *rows->waves);
  rows->last_waves =
      arena_take(arena, max_u64(shape->vocabulary, shape->positions), sizeof *rows->last_waves);
}

static void run(struct compute *compute, const struct fused *work) {
  const struct station *at = &compute->server->at;
  compute->halted = compute->halted || !fused_run(at->gpu, work);
  comm_poll(at->comm);
}

static struct operand operand_at(const struct compute *compute, enum region_id region,
                                 uint64_t offset) {
  return (struct operand){&compute->server->at.memory->regions[region], offset, NULL};
}

/* Of the weights that are held, as they are stored. */
static struct fused sum_of_weights(const struct compute *compute, uint64_t into, uint64_t bytes) {
  const struct shard_map *map = &compute->partition->shards;
  return (struct fused){
      .op = {.kind = GPU_SUM, .bytes = shards_narrow(map, bytes), .doubles_position = map->bf16},
      .operands = {operand_at(compute, REGION_WEIGHTS,
                              shards_narrow(map, compute->held.weights_offset + into))}};
}

uint64_t stream_gpu_sum(struct compute *compute, struct span span) {
  uint64_t sum = 0;
  struct fused work =
      span.region == REGION_WEIGHTS
          ? sum_of_weights(compute, span.offset, span.bytes)
          : (struct fused){.op = {.kind = GPU_SUM, .bytes = span.bytes},
                           .operands = {operand_at(compute, span.region, span.offset)}};
  work.sums = &sum;
  run(compute, &work);
  return sum;
}

uint64_t stream_gpu_write(struct compute *compute, struct span span, struct gpu_op op) {
  uint64_t sum = 0;
  op.kind = GPU_NOISE;
  op.bytes = span.bytes;
  run(compute, &(struct fused){.op = op,
                               .operands = {operand_at(compute, span.region, span.offset)},
                               .sums = &sum});
  return sum;
}

uint64_t stream_gpu_read_rows(struct compute *compute, struct stream_rows *rows,
                              const struct tensor *table, uint64_t state) {
  struct fused work = sum_of_weights(compute, 0, table_window(table, 0).bytes);
  work.spans = rows->spans;
  work.span_count = batch_tokens(&compute->partition->batch);
  work.sums = rows->sums;
  for (uint64_t i = 0; i < work.span_count; i++)
    rows->spans[i].offset = shards_narrow(
        &compute->partition->shards, table_window(table, compute_row(compute, table, i)).offset);
  run(compute, &work);
  for (uint64_t i = 0; i < work.span_count; i++)
    state = random_at(state, rows->sums[i]);
  return state;
}

/* Floats must be added in order, so a token goes in a later wave than any before it whose window
 * may overlap its own. Returns how many waves that makes. */
static uint32_t sort_into_waves(const struct compute *compute, struct stream_rows *rows,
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
      last = (uint32_t)max_u64(last, rows->last_waves[near]);
    rows->waves[i] = rows->last_waves[row] = last + 1;
    waves = (uint32_t)max_u64(waves, last + 1);
  }
  for (uint64_t i = 0; i < tokens; i++)
    rows->last_waves[compute_row(compute, table, i)] = 0;
  return waves;
}

uint64_t stream_gpu_write_rows(struct compute *compute, struct stream_rows *rows,
                               const struct tensor *table, uint64_t padding_at, uint64_t state) {
  uint64_t tokens = batch_tokens(&compute->partition->batch);
  struct fused work = {
      .op = {.kind = GPU_NOISE,
             .bytes = table_window(table, 0).bytes,
             .accumulates = true,
             .padding_at = (int64_t)padding_at},
      .operands = {operand_at(compute, REGION_GRADIENTS,
                              partition_gradients_offset(compute->partition, table))},
      .spans = rows->wave};
  for (uint64_t i = 0; i < tokens; i++) {
    state = random_at(state, 0);
    rows->spans[i] =
        (struct gpu_span){table_window(table, compute_row(compute, table, i)).offset, state};
  }
  for (uint32_t wave = 1, waves = sort_into_waves(compute, rows, table); wave <= waves; wave++) {
    work.span_count = 0;
    for (uint64_t i = 0; i < tokens; i++)
      if (rows->waves[i] == wave)
        rows->wave[work.span_count++] = rows->spans[i];
    run(compute, &work);
  }
  return state;
}
