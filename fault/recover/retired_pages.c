#include "fault/recover/retired_pages.h"

#include "base/text.h"

struct reader {
  uint64_t trial;
  struct memory *memory;
};

static bool retire_again(void *context, json_t *line, struct error *error) {
  const struct reader *reader = context;
  (void)error;
  if (json_count_at(line, "trial") == reader->trial)
    memory_restore_retired_page(reader->memory, json_count_at(line, "frame"));
  return true;
}

bool retired_pages_open(struct json_log *log, const char *folder, int rank, uint64_t trial,
                        struct memory *memory, struct error *error) {
  char name[32];
  text_format(name, sizeof name, "retired.%d.jsonl", rank);
  struct path file = path_join(folder, name);
  return json_log_open(log, file.text, error) &&
         json_log_read(file.text, 0, retire_again, &(struct reader){trial, memory}, error);
}

void retired_pages_add(struct json_log *log, uint64_t trial, const struct memory *memory,
                       struct span page) {
  uint64_t frame = memory->regions[page.region].first_frame + page.offset / PAGE_BYTES;
  json_log_append(log,
                  json_pack("{so so}", "trial", json_count(trial), "frame", json_count(frame)));
}
