/* The `embedding` model: one table and no layers. workload/compute/embedding.h runs it. */
#include "workload/model/architectures/registry.h"
#include "workload/model/config_reader.h"

static void read_table(struct config_reader *reader) {
  reader->shape->hidden = config_width(reader, "hidden_size", 64);
  reader->shape->vocabulary = config_count(reader, "vocab_size", 65536, 1, INT32_MAX);
  reader->shape->init_deviation = 1;
}

const struct architecture architecture_embedding = {
    .model_type = "embedding",
    .real_lacks = "an embedding table on its own",
    .names = &(const struct module_names){.tokens = "model.embed_tokens"},
    .table_only = true,
    .read_config = read_table};
