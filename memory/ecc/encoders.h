/* The encoder of every code in CODE_LIST, named CODE_encoder. A *_isa.c file includes this to
 * instantiate a loop for all the codes, through CODE_LIST. */
#pragma once

#include "memory/ecc/crc_encoder.h"
#include "memory/ecc/reed_solomon_encoder.h"
#include "memory/ecc/secded_encoder.h"

static inline void none_encode_granule(const words *granule, uint8_t *check) {
  (void)granule;
  (void)check;
}

DEFINE_ENCODER(none, 0, false);
