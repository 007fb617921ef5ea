#include "comm/link_model.h"

#include "base/clock.h"
#include "base/numbers.h"

bool link_is_native(const struct link *link) {
  return link->latency_ns == 0 && link->bytes_per_s == 0;
}

uint64_t link_due_ns(const struct link *link, uint64_t *free_ns, uint64_t now_ns, uint64_t bytes) {
  *free_ns = max_u64(*free_ns, now_ns);
  if (link->bytes_per_s)
    *free_ns += clock_ns_of((double)bytes / (double)link->bytes_per_s);
  return *free_ns + link->latency_ns;
}

void link_delay(const struct link *link, struct link_queue *queue, struct request *request) {
  request->active = true;
  request->send.due_ns = link_due_ns(link, &queue->free_ns, clock_now_ns(), request->send.bytes);
  if (queue->first)
    queue->last->send.next = request;
  else
    queue->first = request;
  queue->last = request;
}

struct request *link_take_due(struct link_queue *queue) {
  struct request *request = queue->first;
  if (!request || request->send.due_ns > clock_now_ns())
    return NULL;
  queue->first = request->send.next;
  request->send.due_ns = 0;
  return request;
}
