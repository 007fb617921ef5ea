#include "comm/coherence/request_queue.h"

#include <string.h>

#include "base/invariant.h"

struct bucket {
  struct queued_request *first, *last;
};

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
}

void request_queue_clear(struct request_queue *queue) {
  if (queue->buckets)
    memset(queue->buckets, 0, bucket_count(queue) * sizeof *queue->buckets);
  queue->free_list = NULL;
  queue->used = 0;
}

void request_queue_add(struct request_queue *queue, enum coherence_msg_type type, int requester,
                       uint64_t line) {
  struct bucket *bucket = bucket_of(queue, line);
  INVARIANT(queue->free_list || queue->used < queue->capacity);
  struct queued_request *request = queue->free_list;
  if (request)
    queue->free_list = request->next;
  else
    request = &queue->pool[queue->used++];
  *request =
      (struct queued_request){.line = line, .type = type, .requester = requester, .holder = NOBODY};
  *(bucket->last ? &bucket->last->next : &bucket->first) = request;
  bucket->last = request;
}

struct queued_request *request_queue_first(const struct request_queue *queue, uint64_t line) {
  struct queued_request *request = bucket_of(queue, line)->first;
  while (request && request->line != line)
    request = request->next;
  return request;
}

void request_queue_remove(struct request_queue *queue, struct queued_request *request) {
  struct bucket *bucket = bucket_of(queue, request->line);
  struct queued_request *before = NULL;
  for (struct queued_request *other = bucket->first; other != request; other = other->next)
    before = other;
  *(before ? &before->next : &bucket->first) = request->next;
  if (bucket->last == request)
    bucket->last = before;
  request->next = queue->free_list;
  queue->free_list = request;
}
