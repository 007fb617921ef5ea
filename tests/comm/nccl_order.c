/* Ranks post sends and receives in any order, words are delayed at random, and a meeting ends only
 * when both its ranks hold it, as an NCCL group does. */
#include "comm/transport/nccl_order.h"
#include "tests/support/support.h"

enum { RANKS = 5, MESSAGES = 60, TAGS = 3, MOST_WORDS = 4 * MESSAGES };

struct message {
  int from, to, tag;
  struct parcel *ends[2]; /* the receive, and the send */
};

struct world {
  struct node {
    struct world *world;
    struct nccl_order nccl_order;
    struct meeting *held;
    struct {
      struct word words[MOST_WORDS];
      int said, heard;
    } from[RANKS];
  } nodes[RANKS];
  struct message messages[MESSAGES];
  int ended, largest_meeting;
  bool hasty; /* broken on purpose: a rank holds any meeting that is settled */
};

static void say(void *context, int peer, const struct word *word) {
  struct node *node = context;
  int rank = node->nccl_order.rank;
  node->world->nodes[peer].from[rank].words[node->world->nodes[peer].from[rank].said++] = *word;
}

/* The first that has yet to be, of those between its ranks with its tag. */
static void post_like(struct world *world, const struct message *like, bool sends) {
  for (struct message *one = world->messages; one < world->messages + MESSAGES; one++) {
    if (one->from == like->from && one->to == like->to && one->tag == like->tag &&
        !one->ends[sends]) {
      struct nccl_move move = {one, sends ? 1 + (uint64_t)(one - world->messages) : MESSAGES,
                               sends ? one->to : one->from, sends};
      one->ends[sends] =
          nccl_order_post(&world->nodes[sends ? one->from : one->to].nccl_order, move, one->tag);
      return;
    }
  }
}

static struct meeting *next_of(const struct world *world, const struct nccl_order *nccl_order) {
  struct meeting *meeting = TAILQ_FIRST(&nccl_order->meetings);
  while (meeting && !meeting->settled)
    meeting = TAILQ_NEXT(meeting, link);
  return world->hasty ? meeting : nccl_order_next(nccl_order);
}

static void meet(struct world *world, struct node *node) {
  struct meeting *ours = node->held;
  struct node *other = &world->nodes[ours->peer];
  struct meeting *theirs = other->held;
  if (!theirs || theirs->peer != node->nccl_order.rank)
    return;
  assert_int_equal(ours->count, theirs->count);
  for (int i = 0; i < ours->count; i++) {
    const struct nccl_move *moves[] = {&ours->parcels[i]->move, &theirs->parcels[i]->move};
    assert_ptr_equal(moves[0]->data, moves[1]->data);
    assert_true(moves[0]->sends != moves[1]->sends && moves[0]->bytes == moves[1]->bytes);
    assert_int_equal(moves[0]->bytes, 1 + (struct message *)moves[0]->data - world->messages);
  }
  world->ended += ours->count;
  world->largest_meeting =
      ours->count > world->largest_meeting ? ours->count : world->largest_meeting;
  nccl_order_end(&node->nccl_order, ours);
  nccl_order_end(&other->nccl_order, theirs);
  node->held = other->held = NULL;
}

static void take_turn(struct world *world, struct random *random) {
  struct node *node = &world->nodes[random_below(random, RANKS)];
  int peer = (int)random_below(random, RANKS);
  const struct message *like = &world->messages[random_below(random, MESSAGES)];
  post_like(world, like, random_below(random, 2));
  if (node->from[peer].heard < node->from[peer].said)
    nccl_order_hear(&node->nccl_order, peer, &node->from[peer].words[node->from[peer].heard++]);
  nccl_order_propose(&node->nccl_order);
  assert_null(node->nccl_order.problem);
  if (!node->held && random_below(random, 4) == 0)
    node->held = next_of(world, &node->nccl_order);
  if (node->held)
    meet(world, node);
}

/* Returns the size of the largest meeting, or 0 after a deadlock. */
static int play(struct random *random, bool hasty) {
  static struct world world;
  memset(&world, 0, sizeof world);
  world.hasty = hasty;
  for (int rank = 0; rank < RANKS; rank++) {
    world.nodes[rank].world = &world;
    world.nodes[rank].nccl_order =
        (struct nccl_order){.rank = rank, .say = say, .context = &world.nodes[rank]};
    nccl_order_open(&world.nodes[rank].nccl_order);
  }
  for (struct message *one = world.messages; one < world.messages + MESSAGES; one++) {
    one->from = (int)random_below(random, RANKS);
    one->to = (one->from + 1 + (int)random_below(random, RANKS - 1)) % RANKS;
    one->tag = (int)random_below(random, TAGS);
  }
  for (int turn = 0; world.ended < MESSAGES && turn < 20000; turn++)
    take_turn(&world, random);
  for (int rank = 0; rank < RANKS; rank++)
    nccl_order_close(&world.nodes[rank].nccl_order);
  return world.ended == MESSAGES ? world.largest_meeting : 0;
}

static void calls_match_and_never_deadlock(void **state) {
  struct random random = test_random();
  int grouped = 0;
  for (int round = 0; round < test_rounds(2000); round++) {
    int largest = play(&random, false);
    assert_true(largest > 0);
    grouped += largest > 1;
  }
  assert_true(grouped > 0);
}

static void without_the_order_they_do(void **state) {
  struct random random = test_random();
  int round = 0;
  while (round < 2000 && play(&random, true) > 0)
    round++;
  assert_true(round < 2000);
}

RUN_TESTS(TEST(calls_match_and_never_deadlock), TEST(without_the_order_they_do))
