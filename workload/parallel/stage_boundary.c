#include "workload/parallel/stage_boundary.h"

#include "base/random.h"
#include "memory/bf16.h"
#include "memory/device/fused_ops.h"

uint64_t boundary_floats(const struct partition *partition) {
  return batch_tokens(&partition->batch) * partition->model->shape.hidden;
}

static void run_on_gpu(const struct compute *compute, struct gpu_op op, void *to, void *from) {
  op.bytes = padded_bytes(boundary_floats(compute->partition));
  fused_run(compute->server->at.gpu,
            &(struct fused){.op = op, .operands = {{.buffer = to}, {.buffer = from}}});
}

void boundary_take(struct compute *compute, struct message *message) {
  uint64_t floats = boundary_floats(compute->partition);
  bool bf16 = compute->partition->shards.bf16;
  if (compute->server->at.gpu)
    run_on_gpu(compute, (struct gpu_op){.kind = GPU_COPY, .narrow_in = bf16}, compute->boundary,
               message_payload(message));
  else if (bf16)
    bf16_widen(compute->boundary, message->payload, floats);
  else
    memcpy(compute->boundary, message->payload, floats * sizeof(float));
}

void boundary_give(struct compute *compute, struct message *message) {
  uint64_t floats = boundary_floats(compute->partition);
  bool bf16 = compute->partition->shards.bf16;
  if (compute->server->at.gpu)
    run_on_gpu(compute, (struct gpu_op){.kind = GPU_COPY, .narrow_out = bf16},
               message_payload(message), compute->boundary);
  else if (bf16)
    bf16_narrow(message->payload, compute->boundary, floats);
  else
    memcpy(message->payload, compute->boundary, floats * sizeof(float));
}

/* On a GPU it holds only noise, which is rounded as it is made. */
void boundary_round(struct compute *compute) {
  if (!compute->server->at.gpu)
    bf16_round(compute->boundary, boundary_floats(compute->partition));
}

uint64_t boundary_hash(struct compute *compute) {
  struct gpu *gpu = compute->server->at.gpu;
  uint64_t bytes = boundary_floats(compute->partition) * sizeof(float);
  return gpu ? gpu_hash(gpu, compute->boundary, bytes) : hash_bytes(compute->boundary, bytes);
}

void boundary_fill(struct compute *compute, uint32_t key) {
  if (compute->server->at.gpu)
    run_on_gpu(compute,
               (struct gpu_op){.kind = GPU_NOISE,
                               .span.state = key,
                               .unbroken = true,
                               .rounds = compute->partition->shards.bf16,
                               .padding_at = INT64_MAX},
               compute->boundary, NULL);
  else
    compute->kernels->noise(compute->boundary, key, boundary_floats(compute->partition));
}
