/* Small, valid token files of each format. Token i is 7 * i % 250. */
#ifndef TESTS_SAMPLES_H
#define TESTS_SAMPLES_H

#include <stddef.h>
#include <stdint.h>

enum { SAMPLE_TOKENS = 300 };

uint32_t sample_token(size_t index);
void write_raw_sample(const char *name);
void write_llmc_sample(const char *name, size_t token_bytes);
void write_megatron_sample(const char *bin, const char *idx, size_t token_bytes);

#endif
