#include "comm/coherence/request_queue.h"

#include "base/invariant.h"

STAILQ_HEAD(bucket, queued_request);

static uint64_t bucket_count(const struct request_queue *queue) {
  return (queue->capacity + 3) / 4;
}

/* A home's lines are often evenly spaced, so their numbers are mixed first. */
static struct bucket *bucket_of(const struct request_queue *queue, uint64_t line) {
  return &queue->buckets[(line * 0x9e3779b97f4a7c15 >> 32) % bucket_count(queue)];
}

void request_queue_allocate(struct request_queue *queue, uint64_t capacity, struct arena *arena) {
  *queue = (struct request_queue){.capacity = capacity};
  queue->pool = arena_take(arena, capacity, sizeof *queue->pool);
  queue->buckets = arena_take(arena, bucket_count(queue), sizeof *queue->buckets);
  request_queue_clear(queue);
}

void request_queue_clear(struct request_queue *queue) {
  for (uint64_t i = 0; queue->buckets && i < bucket_count(queue); i++)
    STAILQ_INIT(&queue->buckets[i]);
  queue->free_list = NULL;
  queue->used = 0;
}

void request_queue_add(struct request_queue *queue, enum coherence_msg_type type, int requester,
                       uint64_t line) {

  INVARIANT(queue->free_list || queue->used < queue->capacity);
  struct queued_request *request = queue->free_list;
  if (request)
    queue->free_list = STAILQ_NEXT(request, link);
  else
    request = &queue->pool[queue->used++];
  *request =
      (struct queued_request){.line = line, .type = type, .requester = requester, .holder = NOBODY};
  STAILQ_INSERT_TAIL(bucket_of(queue, line), request, link);
}

struct queued_request *request_queue_first(const struct request_queue *queue, uint64_t line) {
  struct queued_request *request = STAILQ_FIRST(bucket_of(queue, line));
  while (request && request->line != line)
    request = STAILQ_NEXT(request, link);
  return request;
}

void request_queue_remove(struct request_queue *queue, struct queued_request *request) {
  STAILQ_REMOVE(bucket_of(queue, request->line), request, queued_request, link);
  STAILQ_NEXT(request, link) = queue->free_list;
  queue->free_list = request;
}
