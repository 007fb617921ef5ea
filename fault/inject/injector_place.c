/* Chooses the codeword and the bits that a fault strikes, once its rank and region are known. */
#include "base/numbers.h"
#include "base/text.h"
#include "fault/inject/injector_internal.h"

/* Fills in the fault's place, given the numbers of its bits in the codeword. Only `double` and
 * `word` faults use `second`. It is wrapped into the first `among` bits of the codeword for a
 * double, and into the first bit's chip for a word. */
static void place(const struct injector *injector, struct fault *fault, uint64_t word_offset,
                  uint64_t first, uint64_t second, uint64_t among) {
  const struct dram *dram = injector->options.dram;
  bool in_data = first < 8 * dram->word_bytes;
  uint64_t byte = word_offset + (in_data ? first / 8 : 0);
  const struct extent *extent = extents_find(&injector->options.extents[fault->region], byte);
  uint64_t element =
      (byte - extent->offset) / injector_region(injector, fault->region)->element_bytes;
  bool in_values = element < extent->elements;
  uint64_t base = 0;
  if (fault->kind == FAULT_WORD) {
    base = first - first % dram->chip_bits;
    among = min_u64(dram->chip_bits, dram->word_bits - base);
  }
  among = max_u64(among, 1);
  second = base + second % among;
  fault->offset = word_offset;
  fault->word_bytes = dram->word_bytes;
  fault->chip = (int)(first / dram->chip_bits);
  fault->bit_count =
      (fault->kind == FAULT_DOUBLE || fault->kind == FAULT_WORD) && among > 1 ? 2 : 1;
  fault->bits[0] = (int)first;
  fault->bits[1] = (int)(second != first ? second : base + (second - base + 1) % among);
  fault->index = in_values && in_data ? (int64_t)(extent->first_index + element) : -1;
  text_format(fault->tensor, sizeof fault->tensor, "%s",
              in_values && extent->tensor ? extent->tensor->name : "");
}

static void place_and_draw(const struct injector *injector, struct fault *fault,
                           uint64_t word_offset, uint64_t first, uint64_t among,
                           struct random *random) {
  uint64_t range = fault->kind == FAULT_WORD ? injector->options.dram->chip_bits : among;
  place(injector, fault, word_offset, first, first + 1 + random_below(random, range - 1), among);
}

void injector_place_in_value(const struct injector *injector, struct fault *fault, uint64_t offset,
                             int64_t bit, struct random *random) {
  uint64_t word_bytes = injector->options.dram->word_bytes;
  uint64_t chosen =
      bit >= 0
          ? (uint64_t)bit
          : random_below(random, 8ULL * injector_region(injector, fault->region)->element_bytes);
  place_and_draw(injector, fault, offset - offset % word_bytes, 8 * (offset % word_bytes) + chosen,
                 8 * word_bytes, random);
}

void injector_place_in_target(const struct injector *injector, struct fault *fault,
                              const struct targets *targets, struct random *random) {
  uint64_t offset = targets_draw_value(targets, &injector->options.extents[fault->region], random);
  injector_place_in_value(injector, fault, offset, targets->spec->bit, random);
}

void injector_place_anywhere(const struct injector *injector, struct fault *fault,
                             const struct targets *targets, struct random *random) {
  const struct dram *dram = injector->options.dram;
  if (targets_are_values(targets) || targets->spec->bit >= 0) {
    injector_place_in_target(injector, fault, targets, random);
    return;
  }
  uint64_t word =
      random_below(random, injector_region(injector, fault->region)->bytes / dram->word_bytes);
  place_and_draw(injector, fault, word * dram->word_bytes, random_below(random, dram->word_bits),
                 dram->word_bits, random);
}

bool injector_place_replayed(const struct injector *injector, struct fault *fault) {
  const struct dram *dram = injector->options.dram;
  uint64_t data_bits = 8 * dram->word_bytes;
  uint64_t bits[FAULT_MAX_BITS] = {0};
  uint64_t offset = fault->offset;
  for (int i = fault->bit_count; i-- > 0;) {
    uint64_t bit = (uint64_t)fault->bits[i];
    bool in_data = bit < 8 * fault->word_bytes;
    if (!in_data && dram->word_bits == data_bits && i == 0)
      return false;
    offset = fault->offset + (in_data ? bit / 8 : 0);
    if (in_data)
      bits[i] = (8 * (fault->offset % dram->word_bytes) + bit) % data_bits;
    else
      bits[i] = data_bits + (bit - 8 * fault->word_bytes) % max_u64(1, dram->word_bits - data_bits);
  }
  if (offset >= injector_region(injector, fault->region)->bytes)
    return false;
  place(injector, fault, offset - offset % dram->word_bytes, bits[0], bits[1], dram->word_bits);
  return true;
}

static uint64_t value_bytes(const struct injector *injector, const struct fault *fault) {
  if (fault->kind == FAULT_COMPUTE)
    return sizeof(float);
  return targets_message_value_bytes(injector->options.partition, fault->region);
}

bool injector_arm_replayed(struct injector *injector, struct fault *fault) {
  fault->word_bytes = value_bytes(injector, fault);
  fault->bit_count = 1;
  if ((uint64_t)fault->bits[0] >= 8 * fault->word_bytes)
    return false;
  in_flight_arm(&injector->in_flight, fault, NULL, fault->offset);
  return true;
}

void injector_arm_in_flight(struct injector *injector, struct fault *fault,
                            const struct targets *targets, struct random *random) {
  fault->word_bytes = value_bytes(injector, fault);
  fault->bit_count = 1;
  fault->bits[0] = (int)random_below(random, 8 * fault->word_bytes);
  if (targets->spec->bit >= 0)
    fault->bits[0] = (int)targets->spec->bit;
  fault->step = injector->step;
  in_flight_arm(&injector->in_flight, fault, targets->values.tensor,
                random_below(random, targets_places(targets, fault)));
}
