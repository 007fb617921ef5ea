/* Ranks post sends and receives in any order, and control messages are delayed at random. A batch
 * ends only when both of its ranks run it, as an NCCL group does. */
#include "comm/transport/nccl_order.h"
#include "tests/support/support.h"

enum { RANKS = 5, MESSAGES = 60, TAGS = 3, MAX_CONTROLS = 4 * MESSAGES };

struct message {
  int from, to, tag;
  struct nccl_transfer *ends[2]; /* the receive, and the send */
};

struct world {
  struct node {
    struct world *world;
    struct nccl_order order;
    struct nccl_batch *running;
    struct {
      struct nccl_control controls[MAX_CONTROLS];
      int sent, delivered;
    } from[RANKS];
  } nodes[RANKS];
  struct message messages[MESSAGES];
  int ended, largest_batch;
  bool ignores_order; /* broken on purpose: a rank runs any batch that is committed */
};

static void send_control(void *context, int peer, const struct nccl_control *control) {
  struct node *node = context;
  int rank = node->order.rank;
  node->world->nodes[peer].from[rank].controls[node->world->nodes[peer].from[rank].sent++] =
      *control;
}

/* Posts one end of the first message that lacks it, among those with the ranks and tag of `like`.
 */
static void post_like(struct world *world, const struct message *like, bool sends) {
  for (struct message *one = world->messages; one < world->messages + MESSAGES; one++) {
    if (one->from == like->from && one->to == like->to && one->tag == like->tag &&
        !one->ends[sends]) {
      struct nccl_move move = {one, sends ? 1 + (uint64_t)(one - world->messages) : MESSAGES,
                               sends ? one->to : one->from, sends};
      one->ends[sends] =
          nccl_order_post(&world->nodes[sends ? one->from : one->to].order, move, one->tag);
      return;
    }
  }
}

static struct nccl_batch *next_of(const struct world *world, const struct nccl_order *order) {
  struct nccl_batch *batch = TAILQ_FIRST(&order->batches);
  while (batch && !batch->committed)
    batch = TAILQ_NEXT(batch, link);
  return world->ignores_order ? batch : nccl_order_next(order);
}

static void run_batch(struct world *world, struct node *node) {
  struct nccl_batch *ours = node->running;
  struct node *other = &world->nodes[ours->peer];
  struct nccl_batch *theirs = other->running;
  if (!theirs || theirs->peer != node->order.rank)
    return;
  assert_int_equal(ours->count, theirs->count);
  for (int i = 0; i < ours->count; i++) {
    const struct nccl_move *moves[] = {&ours->transfers[i]->move, &theirs->transfers[i]->move};
    assert_ptr_equal(moves[0]->data, moves[1]->data);
    assert_true(moves[0]->sends != moves[1]->sends && moves[0]->bytes == moves[1]->bytes);
    assert_int_equal(moves[0]->bytes, 1 + (struct message *)moves[0]->data - world->messages);
  }
  world->ended += ours->count;
  world->largest_batch = ours->count > world->largest_batch ? ours->count : world->largest_batch;
  nccl_order_end(&node->order, ours);
  nccl_order_end(&other->order, theirs);
  node->running = other->running = NULL;
}

static void take_turn(struct world *world, struct random *random) {
  struct node *node = &world->nodes[random_below(random, RANKS)];
  int peer = (int)random_below(random, RANKS);
  const struct message *like = &world->messages[random_below(random, MESSAGES)];
  post_like(world, like, random_below(random, 2));
  if (node->from[peer].delivered < node->from[peer].sent)
    nccl_order_deliver(&node->order, peer,
                       &node->from[peer].controls[node->from[peer].delivered++]);
  nccl_order_propose(&node->order);
  assert_null(node->order.problem);
  if (!node->running && random_below(random, 4) == 0)
    node->running = next_of(world, &node->order);
  if (node->running)
    run_batch(world, node);
}

/* Returns the size of the largest batch, or 0 after a deadlock. */
static int play(struct random *random, bool ignores_order) {
  static struct world world;
  memset(&world, 0, sizeof world);
  world.ignores_order = ignores_order;
  for (int rank = 0; rank < RANKS; rank++) {
    world.nodes[rank].world = &world;
    world.nodes[rank].order = (struct nccl_order){
        .rank = rank, .send_control = send_control, .context = &world.nodes[rank]};
    nccl_order_open(&world.nodes[rank].order);
  }
  for (struct message *one = world.messages; one < world.messages + MESSAGES; one++) {
    one->from = (int)random_below(random, RANKS);
    one->to = (one->from + 1 + (int)random_below(random, RANKS - 1)) % RANKS;
    one->tag = (int)random_below(random, TAGS);
  }
  for (int turn = 0; world.ended < MESSAGES && turn < 20000; turn++)
    take_turn(&world, random);
  for (int rank = 0; rank < RANKS; rank++)
    nccl_order_close(&world.nodes[rank].order);
  return world.ended == MESSAGES ? world.largest_batch : 0;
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
