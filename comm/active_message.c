#include "comm/active_message.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"

/* Letters read in one call, so that a flood cannot keep a rank from its own work. */
enum { SERVING_LIMIT = 64 };

/* Its letter follows it. */
struct envelope {
  _Alignas(64) STAILQ_ENTRY(envelope) link;
  struct request request;
  bool large;
};

static struct letter *letter_in(struct envelope *envelope) {
  return (struct letter *)(envelope + 1);
}

void post_open(struct post *post, struct comm *comm, uint64_t capacity) {
  *post = (struct post){.comm = comm, .capacity = capacity};
  STAILQ_INIT(&post->spare[0]);
  STAILQ_INIT(&post->spare[1]);
  STAILQ_INIT(&post->flying);
  STAILQ_INIT(&post->local);
}

static struct envelope *take_first(struct envelopes *list) {
  struct envelope *first = STAILQ_FIRST(list);
  if (first)
    STAILQ_REMOVE_HEAD(list, link);
  return first;
}

void post_close(struct post *post) {
  struct envelopes *lists[] = {&post->spare[0], &post->spare[1], &post->flying, &post->local};
  for (size_t i = 0; post->comm && i < COUNT_OF(lists); i++)
    while (!STAILQ_EMPTY(lists[i]))
      free(take_first(lists[i]));
  free(post->arriving);
  post->arriving = NULL;
  post->sent = post->taken = post->heavy = post->heavy_deltas = 0;
}

static struct envelope *take_envelope(struct post *post, bool large) {
  struct envelope *envelope = take_first(&post->spare[large]);
  uint64_t bytes = sizeof *envelope + sizeof(struct letter) + (large ? post->capacity : 0);
  envelope = envelope ? envelope : aligned_alloc(64, round_up(bytes, 64));
  if (envelope)
    *envelope = (struct envelope){.large = large};
  else
    error_set(&comm_whole(post->comm)->error, CODE_SYSTEM, "out of memory for messages");
  return envelope;
}

static void put_back(struct post *post, struct envelope *envelope) {
  STAILQ_INSERT_HEAD(&post->spare[envelope->large], envelope, link);
}

struct letter *post_draft(struct post *post, enum letter_kind kind, uint64_t bytes) {
  struct envelope *envelope = take_envelope(post, bytes > 0);
  if (!envelope)
    return NULL;
  struct letter *letter = memset(letter_in(envelope), 0, sizeof *letter);
  letter->kind = kind;
  letter->from = post->comm->rank;
  letter->bytes = bytes;
  return letter;
}

void post_send(struct post *post, struct letter *letter, int peer) {
  struct envelope *envelope = (struct envelope *)letter - 1;
  post->sent++;
  post->heavy += envelope->large;
  post->heavy_deltas += letter->kind == LETTER_DELTA && peer != post->comm->rank;
  if (peer == post->comm->rank) {
    STAILQ_INSERT_TAIL(&post->local, envelope, link);
    return;
  }
  comm_send_bytes(post->comm, &envelope->request, letter,
                  sizeof *letter + (letter->spoiled ? 0 : letter->bytes), peer, TAG_POST);
  STAILQ_INSERT_TAIL(&post->flying, envelope, link);
}

void post_discard(struct post *post, struct letter *letter) {
  put_back(post, (struct envelope *)letter - 1);
}

bool post_is_crowded(const struct post *post) {
  return post->heavy >= POST_CROWD;
}

static bool reclaim(struct post *post) {
  struct envelopes left = STAILQ_HEAD_INITIALIZER(left);
  uint64_t heavy = post->heavy;
  for (struct envelope *envelope; (envelope = take_first(&post->flying));) {
    if (comm_test(post->comm, &envelope->request)) {
      post->heavy -= envelope->large;
      post->heavy_deltas -= letter_in(envelope)->kind == LETTER_DELTA;
      put_back(post, envelope);
    } else {
      STAILQ_INSERT_TAIL(&left, envelope, link);
    }
  }
  STAILQ_CONCAT(&post->flying, &left);
  return post->heavy < heavy;
}

static struct envelope *next_envelope(struct post *post) {
  struct envelope *envelope = take_first(&post->local);
  uint64_t bytes = 0;
  int peer = 0;
  if (envelope) {
    post->heavy -= envelope->large;
    return envelope;
  }
  if (!post->arriving && comm_probe(post->comm, TAG_POST, &peer, &bytes) &&
      (post->arriving = take_envelope(post, bytes > sizeof(struct letter))))
    comm_receive_bytes(post->comm, &post->arriving->request, letter_in(post->arriving), bytes, peer,
                       TAG_POST);
  if (post->arriving && comm_test(post->comm, &post->arriving->request)) {
    envelope = post->arriving;
    post->arriving = NULL;
  }
  return envelope;
}

bool post_serve(struct post *post) {
  if (post->closed || !comm_ok(post->comm))
    return false;
  int count = 0;
  post->closed = true;
  for (struct envelope *envelope; count < SERVING_LIMIT && (envelope = next_envelope(post));
       count++) {
    const struct post_reader *reader = &post->readers[letter_in(envelope)->kind];
    reader->read(reader->context, letter_in(envelope));
    post->taken++;
    put_back(post, envelope);
  }
  post->closed = false;
  return reclaim(post) || count > 0;
}

static bool await_all(struct post *post) {
  struct request request = {0};
  uint64_t nothing = 0;
  comm_start_allreduce(post->comm, &request, &nothing, 1, REDUCE_MAX);
  for (uint64_t since_ns = clock_now_ns(); !comm_test(post->comm, &request) && comm_ok(post->comm);)
    comm_idle(post->comm, post_serve(post), &since_ns);
  return comm_ok(post->comm);
}

/* No rank reads or sends between giving its count and learning the total, so a total of zero is of
 * one moment. */
bool post_settle(struct post *post) {
  uint64_t since_ns = clock_now_ns();
  for (uint64_t balance = await_all(post); balance != 0 && comm_ok(post->comm);) {
    comm_idle(post->comm, post_serve(post), &since_ns);
    balance = post->sent - post->taken;
    post->closed = true;
    comm_allreduce(post->comm, &balance, 1, REDUCE_SUM);
    post->closed = false;
  }
  /* All were taken, so this is brief. A rank that has left may be sending again already. */
  while (!STAILQ_EMPTY(&post->flying) && comm_ok(post->comm)) {
    reclaim(post);
    comm_beat(post->comm);
  }
  return comm_ok(post->comm);
}
