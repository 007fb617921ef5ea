#include "tests/support/samples.h"

#include "tests/support/support.h"

struct buffer {
  uint8_t data[4096];
  size_t bytes;
};

static void put(struct buffer *buffer, uint64_t value, size_t bytes) {
  memcpy(buffer->data + buffer->bytes, &value, bytes);
  buffer->bytes += bytes;
}

static void write_tokens(const char *name, struct buffer *buffer, size_t token_bytes) {
  for (size_t i = 0; i < SAMPLE_TOKENS; i++)
    put(buffer, sample_token(i), token_bytes);
  write_bytes(name, buffer->data, buffer->bytes);
}

uint32_t sample_token(size_t index) {
  return (uint32_t)(7 * index % 250);
}

void write_raw_sample(const char *name) {
  write_tokens(name, &(struct buffer){0}, 2);
}

void write_llmc_sample(const char *name, size_t token_bytes) {
  struct buffer buffer = {0};
  put(&buffer, token_bytes == 2 ? 20240520 : 20240801, 4);
  put(&buffer, token_bytes == 2 ? 1 : 7, 4);
  put(&buffer, SAMPLE_TOKENS, 4);
  buffer.bytes = 1024;
  write_tokens(name, &buffer, token_bytes);
}

void write_megatron_sample(const char *bin, const char *idx, size_t token_bytes) {
  struct buffer index = {"MMIDIDX", 9};
  put(&index, 1, 8);
  put(&index, token_bytes == 2 ? 8 : 4, 1);
  put(&index, 2, 8); /* sequences */
  put(&index, 3, 8); /* document boundaries */
  put(&index, 100, 4);
  put(&index, SAMPLE_TOKENS - 100, 4);
  put(&index, 0, 8);
  put(&index, 100 * token_bytes, 8);
  for (uint64_t boundary = 0; boundary < 3; boundary++)
    put(&index, boundary, 8);
  write_bytes(idx, index.data, index.bytes);
  write_tokens(bin, &(struct buffer){0}, token_bytes);
}
