/* Pipeline schedules, the layout of a model on ranks, and the planned traffic. */
#include "tests/support/support.h"
#include "workload/analysis/traffic.h"
#include "workload/parallel/region_extents.h"

/* `bubble` is in units of a chunk's forward pass, for each stage after the first. */
static void check_schedule(struct schedule schedule, uint64_t bubble) {
  struct schedule_timing timeline;
  struct error error;
  uint64_t work = 3 * schedule.microbatches * schedule.chunks;
  uint64_t idle = bubble * ((uint64_t)schedule.stages - 1);
  assert_ok(schedule_simulate(&schedule, &timeline, &error));
  if (bubble > 0) {
    assert_int_equal(timeline.makespan, work + idle);
    assert_near(timeline.idle_fraction, (double)idle / (double)(work + idle), 1e-12);
  }
  for (int stage = 0; stage < schedule.stages; stage++) {
    uint64_t next[4][3] = {{0}}; /* by chunk and job */
    uint64_t most[4] = {0};
    for (uint64_t i = 0; i < schedule_length(&schedule); i++) {
      struct pass pass = schedule_pass(&schedule, stage, i);
      for (int job = 0; job < 3; job++) {
        if (pass.kind >> job & 1) {
          assert_int_equal(pass.microbatch, next[pass.chunk][job]++);
          assert_true(job == 0 || next[pass.chunk][job - 1] > pass.microbatch);
        }
      }
      most[pass.chunk] = max_u64(most[pass.chunk], next[pass.chunk][0] - next[pass.chunk][2]);
    }
    for (uint64_t chunk = 0; chunk < schedule.chunks; chunk++)
      assert_int_equal(schedule_in_flight(&schedule, stage).by_chunk[chunk], most[chunk]);
    for (uint64_t i = 0; i < 3 * schedule.chunks; i++)
      assert_int_equal(next[i / 3][i % 3], schedule.microbatches);
  }
}

/* The closed forms of ZB-H1 and interleaving need at least as many microbatches as stages. With
 * fewer, those schedules must still end. */
static void schedules_meet_their_closed_forms(void **state) {
  for (int stages = 1; stages <= 9; stages++) {
    for (uint64_t count = 1; count <= 20; count++) {
      bool full = count >= (uint64_t)stages;
      check_schedule((struct schedule){SCHEDULE_GPIPE, stages, count, 1}, 3);
      check_schedule((struct schedule){SCHEDULE_1F1B, stages, count, 1}, 3);
      check_schedule((struct schedule){SCHEDULE_ZB_H1, stages, count, 1}, full);
      for (uint64_t chunks = 1; chunks <= 4; chunks++)
        check_schedule((struct schedule){SCHEDULE_INTERLEAVED, stages, count, chunks},
                       full ? 3 : 0);
    }
  }
}

static void schedules_equal_their_table(void **state) {
  static const struct {
    struct schedule schedule;
    double makespan;
    uint64_t in_flight[4];
  } rows[] = {{{SCHEDULE_GPIPE, 4, 8, 1}, 33, {8, 8, 8, 8}},
              {{SCHEDULE_1F1B, 4, 8, 1}, 33, {4, 3, 2, 1}},
              {{SCHEDULE_INTERLEAVED, 4, 8, 2}, 28.5, {11, 9, 7, 5}},
              {{SCHEDULE_ZB_H1, 4, 8, 1}, 27, {4, 4, 4, 4}}};
  for (size_t i = 0; i < COUNT_OF(rows); i++) {
    struct schedule_timing timeline;
    struct error error;
    assert_ok(schedule_simulate(&rows[i].schedule, &timeline, &error));
    assert_near(timeline.makespan, rows[i].makespan * (double)rows[i].schedule.chunks, 0);
    for (int stage = 0; stage < 4; stage++)
      assert_int_equal(schedule_in_flight(&rows[i].schedule, stage).all, rows[i].in_flight[stage]);
  }
}

static struct mesh plain_mesh(int stages, int replicas, int servers, bool replicated) {
  return (struct mesh){stages,      replicas,     servers,    replicated,
                       .tensor = 1, .context = 1, .expert = 1};
}

static void lay_out(const char *source, bool bf16, const struct partition_options *options,
                    struct model *model, struct partition *partition) {
  struct shape shape;
  struct error error;
  assert_ok(shape_load(&shape, source, &error));
  shape.bf16 = bf16;
  assert_ok(model_build(model, &shape, &error));
  partition_build(partition, model, options);
}

static void check_count(const struct partition *partition, int rank, enum region_id region,
                        const struct extents *extents, struct value_selection selection) {
  uint64_t count = 0;
  count = extents_count(partition, rank, region, selection);
  for (uint64_t i = 0; i < extents->count; i++) {
    struct range values = extent_select(&extents->list[i], selection);
    count -= values.end - values.first;
  }
  assert_int_equal(count, 0);
}

/* Checks that a region's extents tile it, and adds them to a count for each value of the model. */
static void count_extents(const struct partition *partition, int rank, enum region_id region,
                          uint8_t *counts) {
  struct extents extents;
  uint64_t end = 0;
  extents_list(&extents, partition, rank, region);
  for (const struct extent *extent = extents.list;
       extents.count && extent < extents.list + extents.count; extent++) {
    assert_int_equal(extent->offset, end);
    end += extent->tensor ? tensor_padded(extent->tensor, extent->elements) / sizeof(float) *
                                extents.element_bytes
                          : padded_bytes(extent->elements);
    for (uint64_t i = 0; extent->tensor && i < extent->elements; i++)
      counts[extent->tensor->start / sizeof(float) + extent->first_index + i]++;
  }
  assert_int_equal(end, partition_region_bytes(partition, rank, region));
  for (int64_t index = -1; index < 3000; index = 3 * index + 3)
    for (uint64_t i = 0; i <= partition->model->tensor_count; i += 7)
      check_count(partition, rank, region, &extents,
                  (struct value_selection){i ? &partition->model->tensors[i - 7] : NULL, index});
  extents_free(&extents);
}

static void check_copies(const struct partition *partition, enum region_id region, int copies,
                         int of_tied) {
  const struct model *model = partition->model;
  uint8_t *counts = calloc(model->bytes, 1);
  check(counts, "out of memory");
  for (int rank = 0; rank < mesh_ranks(&partition->shards.mesh); rank++)
    count_extents(partition, rank, region, counts);
  for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
       tensor++)
    for (uint64_t i = 0; !tensor->alias && i < tensor_elements(tensor); i++)
      assert_int_equal(counts[tensor->start / sizeof(float) + i],
                       model->shape.tied && tensor == model->tensors ? of_tied : copies);
  free(counts);
}

static void every_value_has_one_owner_under_any_layout(void **state) {
  static const char *const models[] = {FIXTURES "/gpt2", FIXTURES "/llama", FIXTURES "/llama-tied"};
  struct random random = test_random();
  for (int round = 0; round < test_rounds(60); round++) {
    int stages = 1 + (int)random_below(&random, 3);
    int replicas = 1 + (int)random_below(&random, 40);
    int placement = (int)random_below(&random, 3);
    int servers = placement == 1 ? 1 + (int)random_below(&random, 9) : 0;
    struct partition_options options = {
        .mesh = plain_mesh(stages, replicas, servers, placement == 2),
        .batch = {5, 2, 3},
        .schedule = round % 2 ? SCHEDULE_ZB_H1 : SCHEDULE_INTERLEAVED,
        .chunks = round % 2 ? 1 : 3 / (uint64_t)stages,
        .block_bytes = 256 * (1 + random_below(&random, 20)),
        .shares = stages * replicas > 1,
        .most_stripe_data = 1};
    struct model model;
    struct partition partition;
    lay_out(models[round % 3], random_below(&random, 2), &options, &model, &partition);
    int of_tied = stages > 1 ? 2 * replicas : replicas;
    int owners = placement == 2 ? replicas : 1;
    int tied_owners = placement == 2 ? of_tied : 1;
    check_copies(&partition, REGION_MASTER, owners, tied_owners);
    check_copies(&partition, REGION_REDUNDANCY, 3 * options.shares * owners,
                 3 * options.shares * tied_owners);
    check_copies(&partition, REGION_WEIGHTS, replicas, of_tied);
    check_copies(&partition, REGION_GRADIENTS, replicas + (servers > 0),
                 2 * replicas + (servers > 0));
    check_copies(&partition, REGION_ACTIVATIONS, 0, 0);
    check_copies(&partition, REGION_DATA, 0, 0);
    partition_free(&partition);
    model_free(&model);
  }
}

static void traffic_meets_its_closed_forms(void **state) {
  const uint64_t replicas = 4;
  const uint64_t microbatches = 3;
  const uint64_t bytes = 4 * UINT64_C(33563136);
  const uint64_t table = UINT64_C(4) * 8192 * 512;
  const uint64_t rows = UINT64_C(4) * 128 * 512;
  struct model model;
  struct partition partition;
  struct traffic traffic = {0};
  lay_out("bench-33m", false,
          &(struct partition_options){
              plain_mesh(2, 4, 0, false), {128, 1, 3}, SCHEDULE_1F1B, 256 * KIB, .shares = 0},
          &model, &partition);
  traffic_add_job(&traffic, &partition);
  /* Weights are read twice for each microbatch, and the embedding only where it is looked up. */
  assert_int_equal(traffic.loaded[REGION_WEIGHTS],
                   replicas * microbatches * (2 * (bytes - table) + rows));
  assert_int_equal(traffic.stored[REGION_WEIGHTS], replicas * bytes);
  assert_int_equal(traffic.loaded[REGION_MOMENT1] + traffic.stored[REGION_MOMENT1], 2 * bytes);
  /* Each rank sends 2(n-1)/n of its stage, as in an all-reduce. */
  assert_int_equal(traffic.sent[TAG_WEIGHTS] + traffic.sent[TAG_GRADIENTS],
                   2 * (replicas - 1) * bytes);
  struct traffic_mix mix = traffic_mix(&traffic);
  assert_int_equal(mix.read_bytes + mix.update_bytes + mix.copy_bytes,
                   traffic_useful_bytes(&traffic));
  partition_free(&partition);
  model_free(&model);
}

static void a_stripes_members_are_on_different_hosts(void **state) {
  static const int layouts[][12] = {{0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3},
                                    {0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3}};
  for (int i = 0; i < 4; i++) {
    struct model model;
    struct partition partition;
    const struct stripes *stripes = &partition.stripes;
    int shares = 1 + i / 2;
    uint64_t kept = 0;
    lay_out("bench-33m", false,
            &(struct partition_options){plain_mesh(1, 12, 0, false),
                                        {8, 1, 1},
                                        SCHEDULE_1F1B,
                                        256 * KIB,
                                        shares,
                                        8,
                                        .host_of = layouts[i % 2]},
            &model, &partition);
    assert_int_equal(stripes->data, 4 - shares);
    for (int stripe = 0; stripe < 12; stripe++) {
      int hosts = 0;
      for (int member = 0; member < 4; member++) {
        hosts |= 1 << layouts[i % 2][stripes_rank(stripes, stripe, member)];
        assert_int_equal(stripes_of_member(stripes, stripes_rank(stripes, stripe, member), member),
                         stripe);
      }
      assert_int_equal(hosts, 15);
      kept += stripes_kept_bytes(stripes, stripe);
    }
    assert_near((double)kept / (3.0 * (double)model.bytes), (double)shares / stripes->data, 1e-4);
    partition_free(&partition);
    model_free(&model);
  }
}

RUN_TESTS(TEST(schedules_meet_their_closed_forms), TEST(schedules_equal_their_table),
          TEST(every_value_has_one_owner_under_any_layout), TEST(traffic_meets_its_closed_forms),
          TEST(a_stripes_members_are_on_different_hosts))
