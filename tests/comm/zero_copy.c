/* Jobs whose ranks read one another's send buffers, on the loopback transport. */
#include "comm/zero_copy.h"
#include "tests/support/fault_sweep.h"

#define JOB                                                                                        \
  "steps=3 compute=stream batch.seq_len=8 cache.block_size=16KiB dram.row_model=off "              \
  "memory.bind=off faults.0.kind=double faults.0.region=moment1 faults.0.step=3 "

/* It flips the lowest bit of every large payload that the transport carries. */
static bool damage_payloads(int tag, uint8_t *data, size_t bytes) {
  bool is_bulk = tag == TAG_WEIGHTS || tag == TAG_GRADIENTS || tag == TAG_SUMS;
  if (is_bulk && bytes >= sizeof(struct message) + ZERO_COPY_MIN_BYTES)
    data[sizeof(struct message) + 2] ^= 1;
  return true;
}

static const char *digest_of_job(struct random *random, bool tampered, const char *layout,
                                 const char *more) {
  char keys[512];
  text_format(keys, sizeof keys, JOB "%s %s", layout, more);
  return json_text_at(loopback_train_tampered(random, 4, tampered ? damage_payloads : NULL, keys),
                      "digest");
}

static void large_payloads_bypass_the_transport_and_keep_the_digest(void **state) {
  static const char *const layouts[] = {
      "recovery.redundancy=mirror",
      "recovery.redundancy=parity recovery.parity_shares=2 precision=bf16 pipeline.stages=2",
      "recovery.redundancy=parity sharding.placement=replicated",
      "recovery.redundancy=mirror sharding.placement=dedicated sharding.servers=2",
  };
  struct random random = test_random();
  for (size_t i = 0; i < COUNT_OF(layouts); i++)
    assert_string_equal(digest_of_job(&random, true, layouts[i], ""),
                        digest_of_job(&random, false, layouts[i], "memory.zero_copy=off"));
}

static void the_switch_and_a_modelled_link_send_every_byte(void **state) {
  static const char *const copying[] = {"memory.zero_copy=off", "link=rdma"};
  const char *layout = "recovery.redundancy=mirror";
  struct random random = test_random();
  const char *clean = digest_of_job(&random, false, layout, "");
  for (size_t i = 0; i < COUNT_OF(copying); i++)
    assert_string_not_equal(digest_of_job(&random, true, layout, copying[i]), clean);
}

RUN_TESTS_AFTER(fault_sweep_setup, TEST(large_payloads_bypass_the_transport_and_keep_the_digest),
                TEST(the_switch_and_a_modelled_link_send_every_byte))
