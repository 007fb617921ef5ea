/* The encoder of every code in CODE_LIST, named CODE_encoder. A *_isa.c file includes this to
 * instantiate a loop for all the codes, through CODE_LIST. */
#pragma once

#include "memory/ecc/crc_encoder.h"
#include "memory/ecc/ddr5_ondie.h"
#include "memory/ecc/hbm3.h"
#include "memory/ecc/reed_solomon_encoder.h"
#include "memory/ecc/secded_encoder.h"

static inline void none_encode_granule(const words *granule, uint8_t *check) {
  (void)granule;
  (void)check;
}

DEFINE_ENCODER(none, 0, false);

/* For a code whose encoder is one plain C function, NAME_encode, under every instruction set. */
#define PLAIN_ENCODER(name, word_bytes, check_bytes)                                               \
  static inline void name##_encode_granule(const words *granule, uint8_t *check) {                 \
    name##_encode((const uint8_t *)granule, check);                                                \
  }                                                                                                \
  DEFINE_ENCODER(name, GRANULE_BYTES / (word_bytes) * (check_bytes), true)

PLAIN_ENCODER(ddr5_ondie, DDR5_ONDIE_WORD_BYTES, DDR5_ONDIE_CHECK_BYTES);
PLAIN_ENCODER(hbm3, HBM3_WORD_BYTES, HBM3_CHECK_BYTES);
