#include "memory/device/fused_ops.h"

#include "base/invariant.h"
#include "base/numbers.h"
#include "memory/device/gpu_staging.h"

_Static_assert((int)GPU_CHUNK_BYTES <= (int)PIECE_BYTES, "a chunk is checked as one piece");
enum { CHUNK_GRANULES = GPU_CHUNK_BYTES / GRANULE_BYTES, ALL_GRANULES = 0xffff };

/* As much of the work as one launch takes. */
struct batch {
  struct gpu *gpu;
  const struct fused_op *work;
  struct gpu_op op;
  uint64_t first_span, first_byte;
  uint16_t *pending;       /* the work's masks, from this batch's first item on */
  enum access_event event; /* the event that notify_observers() reports */
  bool intact;
};

/* A run of consecutive granules in one of a batch's spans. */
struct run {
  uint32_t span;
  uint64_t at, bytes;
};

/* The granules that the work asks for, or those of them that the kernel did or did not do. */
enum choice { WANTED, DONE_BY_KERNEL, LEFT_BY_KERNEL };
typedef void run_visitor(struct batch *batch, struct run run);

static struct gpu_span span_of(const struct batch *batch, uint32_t span) {
  return batch->work->span_count ? batch->work->spans[batch->first_span + span]
                                 : batch->work->op.span;
}

static uint64_t offset_of(const struct batch *batch, int operand, struct run run) {
  uint64_t into = span_of(batch, run.span).offset + batch->first_byte + run.at;
  return batch->work->operands[operand].offset +
         (into >> gpu_is_bf16(batch->op.kind, &batch->op, operand));
}

static bool loads(const struct batch *batch, int operand) {
  return gpu_loads(batch->op.kind, &batch->op) >> operand & 1;
}

static bool stores(const struct batch *batch, int operand) {
  return gpu_stores(batch->op.kind) >> operand & 1;
}

static unsigned wanted_in(const struct batch *batch, uint32_t item) {
  if (!batch->work->resumes)
    return ALL_GRANULES;
  INVARIANT(batch->pending);
  return batch->pending[item];
}

static unsigned chosen_in(const struct batch *batch, enum choice choice, uint32_t item) {
  unsigned failed = choice == WANTED ? 0 : batch->gpu->pinned->failed[item];
  return wanted_in(batch, item) & (choice == LEFT_BY_KERNEL ? failed : ~failed);
}

/* Visits the chosen granules. A run stays within one chunk, unless whole spans are chosen. */
static void each_run(struct batch *batch, enum choice choice, run_visitor *visit) {
  uint32_t each = gpu_span_items(&batch->op);
  if (choice == WANTED && !batch->work->resumes) {
    for (uint32_t span = 0; span < max_u64(1, batch->op.span_count); span++)
      visit(batch, (struct run){span, 0, batch->op.bytes});
    return;
  }
  for (uint32_t item = 0; item < gpu_items(&batch->op); item++) {
    uint64_t start = (uint64_t)(item % each) * GPU_CHUNK_BYTES;
    unsigned granules =
        (unsigned)min_u64(CHUNK_GRANULES, (batch->op.bytes - start) / GRANULE_BYTES);
    for (unsigned mask = chosen_in(batch, choice, item) & ((1U << granules) - 1); mask;) {
      unsigned first = (unsigned)__builtin_ctz(mask);
      unsigned count = (unsigned)__builtin_ctz(~(mask >> first));
      visit(batch, (struct run){item / each, start + first * GRANULE_BYTES, count * GRANULE_BYTES});
      mask &= ~0U << (first + count);
    }
  }
}

static void notify_observers(struct batch *batch, struct run run) {
  enum access_event event = batch->event;
  for (int i = 0; i < GPU_ARRAYS; i++) {
    struct region *region = batch->work->operands[i].region;
    bool takes_part =
        event == BEFORE_STORE || event == AFTER_STORE ? stores(batch, i) : loads(batch, i);
    if (region && takes_part)
      region_observe(region, event, offset_of(batch, i, run), run.bytes,
                     event == AFTER_LOAD ? AS_STORED : NULL);
  }
}

static void notify_all(struct batch *batch, enum access_event event) {
  batch->event = event;
  each_run(batch, WANTED, notify_observers);
}

/* Marks the lost granules of a run's inputs, so that the kernel skips them. */
static void skip_lost(struct batch *batch, struct run run) {
  for (int i = 0; i < GPU_ARRAYS; i++) {
    const struct region *region = batch->work->operands[i].region;
    if (!region || !region->lost_pages || !loads(batch, i))
      continue;
    for (uint64_t at = run.at; at < run.at + run.bytes; at += GRANULE_BYTES)
      if (region_is_lost(region, offset_of(batch, i, run) + at - run.at))
        batch->gpu->pinned->failed[run.span * gpu_span_items(&batch->op) + at / GPU_CHUNK_BYTES] |=
            1U << at % GPU_CHUNK_BYTES / GRANULE_BYTES;
  }
}

/* Returns whether the kernel did every granule. */
static bool launch(struct batch *batch) {
  struct gpu_op *op = &batch->op;
  struct gpu_pinned *pinned = batch->gpu->pinned;
  op->skips = batch->work->resumes;
  for (int i = 0; i < GPU_ARRAYS; i++) {
    const struct fused_operand *operand = &batch->work->operands[i];
    uint64_t offset = operand->offset + (batch->first_byte >> gpu_is_bf16(op->kind, op, i));
    if (operand->region) {
      struct stored_bits bits = region_device_bits(operand->region, offset);
      gpu_staging_flush(operand->region);
      op->arrays[i] =
          (struct gpu_array){bits.data, operand->region->code->check_bytes ? bits.check : NULL};
      op->skips |= loads(batch, i) && operand->region->lost_pages > 0;
    } else if (operand->buffer) {
      op->arrays[i].data = (uint8_t *)operand->buffer + offset;
    }
  }
  for (uint32_t span = 0; span < op->span_count; span++)
    pinned->spans[span] = span_of(batch, span);
  for (uint32_t item = 0; op->skips && item < gpu_items(op); item++)
    pinned->failed[item] = (uint16_t)~wanted_in(batch, item);
  if (op->skips)
    each_run(batch, WANTED, skip_lost);
  return gpu_run(batch->gpu, op);
}

/* Records a run that the kernel did, as loads and stores would have recorded it. */
static void record_run(struct batch *batch, struct run run) {
  for (int i = 0; i < GPU_ARRAYS; i++) {
    struct region *region = batch->work->operands[i].region;
    for (int store = 0; region && store < 2; store++) {
      if (!(store ? stores(batch, i) : loads(batch, i)))
        continue;
      region->moved_bytes += batch->work->checks ? 0 : run.bytes;
      pages_monitor(region, offset_of(batch, i, run), run.bytes, store);
      if (store && region->lost_pages)
        pages_clear_lost(region, offset_of(batch, i, run), run.bytes);
    }
  }
  batch->event = batch->work->checks ? AFTER_CHECK : AFTER_STORE;
  notify_observers(batch, run);
}

/* Does a run on the CPU, on copies that region_load() has verified or corrected. */
static bool do_on_host(struct batch *batch, struct run run) {
  _Alignas(64) uint8_t copies[GPU_ARRAYS][GPU_CHUNK_BYTES];
  const struct fused_op *work = batch->work;
  struct gpu_op op = batch->op;
  uint64_t results[2] = {0};
  uint64_t loaded_bytes = 0;
  bool intact = true;
  for (int i = 0; i < GPU_ARRAYS; i++) {
    const struct fused_operand *operand = &work->operands[i];
    op.arrays[i] = (struct gpu_array){op.arrays[i].data ? copies[i] : NULL, NULL};
    if (loads(batch, i) && operand->region)
      intact &= region_load(operand->region, offset_of(batch, i, run), run.bytes, copies[i]);
    else if (loads(batch, i))
      gpu_copy(batch->gpu, copies[i], (uint8_t *)operand->buffer + offset_of(batch, i, run),
               run.bytes >> gpu_is_bf16(op.kind, &op, i));
    loaded_bytes += loads(batch, i) ? run.bytes : 0;
  }
  if (!intact && op.kind == GPU_UPDATE)
    work->operands[0].region->memory->wasted_bytes += loaded_bytes;
  if (!intact || !gpu_ok(batch->gpu))
    return false;
  op.code = (struct gpu_code){GPU_UNCODED};
  op.span = (struct gpu_span){0, span_of(batch, run.span).state};
  op.padding_at -= (int64_t)(span_of(batch, run.span).offset + run.at);
  op.position += run.at;
  op.bytes = run.bytes;
  op.span_count = 0;
  op.skips = false;
  op.results = results;
  gpu_kernels_run_on_host(&op);
  for (int i = 0; i < GPU_ARRAYS; i++) {
    const struct fused_operand *operand = &work->operands[i];
    if (operand->region && stores(batch, i))
      region_store(operand->region, offset_of(batch, i, run), run.bytes, copies[i]);
    else if (operand->buffer && !loads(batch, i))
      gpu_copy(batch->gpu, (uint8_t *)operand->buffer + offset_of(batch, i, run), copies[i],
               run.bytes >> gpu_is_bf16(op.kind, &op, i));
  }
  if (work->sums)
    work->sums[batch->first_span + run.span] += results[1];
  return true;
}

static void clear_pending(struct batch *batch, struct run run) {
  unsigned granules = (1U << run.bytes / GRANULE_BYTES) - 1;
  batch->pending[run.at / GPU_CHUNK_BYTES] &=
      (uint16_t) ~(granules << run.at % GPU_CHUNK_BYTES / GRANULE_BYTES);
}

/* Does a run that the kernel skipped. An op that changes data in place cannot be repeated later, so
 * if part of its run is uncorrectable, each sound granule is still done on its own. */
static void redo(struct batch *batch, struct run run) {
  bool in_place = batch->op.kind == GPU_UPDATE || batch->op.kind == GPU_APPLY;
  keepalive_call(batch->gpu->options.keepalive);
  if (batch->work->checks) {
    region_check(batch->work->operands[0].region, offset_of(batch, 0, run), run.bytes);
  } else if (do_on_host(batch, run)) {
    if (batch->pending)
      clear_pending(batch, run);
  } else if (in_place && run.bytes > GRANULE_BYTES) {
    for (uint64_t at = 0; at < run.bytes; at += GRANULE_BYTES)
      redo(batch, (struct run){run.span, run.at + at, GRANULE_BYTES});
  } else {
    batch->intact = false;
  }
}

static bool run_batch(struct batch *batch) {
  struct gpu_pinned *pinned = batch->gpu->pinned;
  if (batch->work->checks) {
    notify_all(batch, BEFORE_CHECK);
  } else {
    notify_all(batch, BEFORE_LOAD);
    notify_all(batch, BEFORE_STORE);
    notify_all(batch, AFTER_LOAD); /* nothing may touch the regions between this and the kernel */
  }
  bool whole = launch(batch);
  if (!gpu_ok(batch->gpu))
    return false;
  for (uint32_t span = 0; batch->work->sums && span < max_u64(1, batch->op.span_count); span++)
    batch->work->sums[batch->first_span + span] += pinned->results[1 + span];
  each_run(batch, whole ? WANTED : DONE_BY_KERNEL, record_run);
  if (batch->pending && whole)
    memset(batch->pending, 0, gpu_items(&batch->op) * sizeof *batch->pending);
  for (uint32_t item = 0; batch->pending && !whole && item < gpu_items(&batch->op); item++)
    batch->pending[item] = (uint16_t)chosen_in(batch, LEFT_BY_KERNEL, item);
  if (!whole)
    each_run(batch, LEFT_BY_KERNEL, redo);
  return batch->intact;
}

bool fused_run(struct gpu *gpu, const struct fused_op *work) {
  const uint64_t max_bytes = (uint64_t)GPU_MAX_ITEMS * GPU_CHUNK_BYTES;
  uint64_t spans = max_u64(1, work->span_count);
  uint64_t max_spans =
      min_u64(GPU_MAX_SPANS, max_u64(1, max_bytes / round_up(work->op.bytes + 1, GPU_CHUNK_BYTES)));
  bool intact = true;
  if (work->sums)
    memset(work->sums, 0, spans * sizeof *work->sums);
  for (uint64_t span = 0; span < spans; span += max_spans) {
    for (uint64_t at = 0; at < work->op.bytes; at += max_bytes) {
      struct batch batch = {.gpu = gpu,
                            .work = work,
                            .op = work->op,
                            .first_span = span,
                            .first_byte = at,
                            .pending = work->pending ? work->pending + at / GPU_CHUNK_BYTES : NULL,
                            .intact = true};
      batch.op.span_count = work->span_count ? (uint32_t)min_u64(max_spans, spans - span) : 0;
      batch.op.bytes = min_u64(max_bytes, work->op.bytes - at);
      batch.op.position = at;
      batch.op.padding_at -= (int64_t)(work->operands[0].offset + at);
      intact &= run_batch(&batch);
    }
  }
  return intact;
}
