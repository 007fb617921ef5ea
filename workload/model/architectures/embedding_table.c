/* The `embedding` model: one table and no layers. workload/compute/embedding_workload.h runs it. */
#include "workload/model/architectures/registry.h"
#include "workload/model/config_reader.h"

static void read_table(struct config_reader *reader) {
  reader->shape->hidden = config_width(reader, "hidden_size", 64);
  reader->shape->vocabulary = config_count(reader, "vocab_size", 65536, 1, INT32_MAX);
  reader->shape->init_deviation = 1;
}

static const struct module_names table_names = {.tokens = "model.embed_tokens"};

ARCHITECTURE(embedding, table_names, .read_config = read_table,
             .real_lacks = "an embedding table on its own", .table_only = true);
