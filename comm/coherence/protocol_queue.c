#include "comm/coherence/protocol_queue.h"

#include <string.h>

struct bucket {
  struct turn *first, *last;
};

static uint64_t bucket_count(const struct queue *queue) {
  return (queue->capacity + 3) / 4;
}

/* A home's lines are often evenly spaced, so their numbers are mixed first. */
static struct bucket *bucket_of(const struct queue *queue, uint64_t line) {
  return &queue->buckets[(line * 0x9e3779b97f4a7c15 >> 32) % bucket_count(queue)];
}

void queue_allocate(struct queue *queue, uint64_t capacity, struct arena *arena) {
  *queue = (struct queue){.capacity = capacity};
  queue->turns = arena_take(arena, capacity, sizeof *queue->turns);
  queue->buckets = arena_take(arena, bucket_count(queue), sizeof *queue->buckets);
}

void queue_clear(struct queue *queue) {
  if (queue->buckets)
    memset(queue->buckets, 0, bucket_count(queue) * sizeof *queue->buckets);
  queue->spare = NULL;
  queue->used = 0;
}

void queue_add(struct queue *queue, enum note_type type, int requester, uint64_t line) {
  struct bucket *bucket = bucket_of(queue, line);
  struct turn *turn = queue->spare ? queue->spare : &queue->turns[queue->used++];
  if (queue->spare)
    queue->spare = turn->next;
  *turn = (struct turn){.line = line, .type = type, .requester = requester, .holder = NOBODY};
  *(bucket->last ? &bucket->last->next : &bucket->first) = turn;
  bucket->last = turn;
}

struct turn *queue_first(const struct queue *queue, uint64_t line) {
  struct turn *turn = bucket_of(queue, line)->first;
  while (turn && turn->line != line)
    turn = turn->next;
  return turn;
}

void queue_remove(struct queue *queue, struct turn *turn) {
  struct bucket *bucket = bucket_of(queue, turn->line);
  struct turn *before = NULL;
  for (struct turn *other = bucket->first; other != turn; other = other->next)
    before = other;
  *(before ? &before->next : &bucket->first) = turn->next;
  if (bucket->last == turn)
    bucket->last = before;
  turn->next = queue->spare;
  queue->spare = turn;
}
