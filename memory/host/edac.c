#include "memory/host/edac.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/heap.h"
#include "base/numbers.h"
#include "base/text.h"
#include "memory/host/host.h"

/* Leaves `counts` as they are unless both can be read. */
static bool read_counts(const struct edac *edac, const struct edac_source *source,
                        struct edac_counts *counts) {
  struct path folder = path_join(edac->root.text, source->folder);
  struct edac_counts now = {
      host_read_figure(folder.text, source->is_controller ? "ce_count" : "dimm_ce_count", "",
                       UINT64_MAX),
      host_read_figure(folder.text, source->is_controller ? "ue_count" : "dimm_ue_count", "",
                       UINT64_MAX)};
  if (now.corrected == UINT64_MAX || now.uncorrected == UINT64_MAX)
    return false;
  *counts = now;
  return true;
}

/* A source without a label goes by its folder's name. One without counters is left out, and so is
 * an empty slot. */
static void add_source(struct edac *edac, const char *folder, bool is_controller) {
  struct edac_source source = {.is_controller = is_controller};
  struct path path = path_join(edac->root.text, folder);
  uint64_t mebibytes = host_read_figure(path.text, "size", "", UINT64_MAX);
  source.bytes = mebibytes == UINT64_MAX ? 0 : mebibytes * MIB;
  text_format(source.folder, sizeof source.folder, "%s", folder);
  host_read_line(path.text, "dimm_mem_type", source.type, sizeof source.type);
  host_read_line(path.text, "dimm_label", source.label, sizeof source.label);
  if (!source.label[0])
    text_format(source.label, sizeof source.label, "%s", folder);
  if (mebibytes > 0 && read_counts(edac, &source, &source.seen))
    ARRAY_APPEND(edac->sources, edac->count, source);
}

struct controller {
  struct edac *edac;
  const char *folder;
};

/* Some drivers call a DIMM a rank. */
static bool add_if_dimm(void *context, const char *name, struct error *error) {
  const struct controller *controller = context;
  (void)error;
  if (text_starts_with(name, "dimm") || text_starts_with(name, "rank"))
    add_source(controller->edac, path_join(controller->folder, name).text, false);
  return true;
}

static bool add_if_controller(void *context, const char *name, struct error *error) {
  struct controller controller = {context, name};
  if (!text_starts_with(name, "mc"))
    return true;
  folder_each_name(path_join(controller.edac->root.text, name).text, add_if_dimm, &controller,
                   error);
  add_source(controller.edac, name, true);
  return true;
}

void edac_open(struct edac *edac, const char *root) {
  struct error ignored;
  *edac = (struct edac){.root = path_join("", root)};
  folder_each_name(root, add_if_controller, edac, &ignored);
}

static uint64_t rise_of(uint64_t before, uint64_t now) {
  return now >= before ? now - before : now;
}

struct edac_counts edac_rise(struct edac_counts before, struct edac_counts now) {
  return (struct edac_counts){rise_of(before.corrected, now.corrected),
                              rise_of(before.uncorrected, now.uncorrected)};
}

static struct edac_counts less(struct edac_counts counts, struct edac_counts part) {
  return (struct edac_counts){counts.corrected - min_u64(counts.corrected, part.corrected),
                              counts.uncorrected - min_u64(counts.uncorrected, part.uncorrected)};
}

struct edac_counts edac_own_counts(const struct edac *edac, size_t index) {
  struct edac_counts own = edac->sources[index].seen;
  if (!edac->sources[index].is_controller)
    return own;
  while (index > 0 && !edac->sources[--index].is_controller)
    own = less(own, edac->sources[index].seen);
  return own;
}

void edac_poll(struct edac *edac, edac_listener *listener, void *context) {
  struct edac_counts explained = {0};
  for (size_t i = 0; i < edac->count; i++) {
    struct edac_source *source = &edac->sources[i];
    struct edac_counts now = source->seen;
    read_counts(edac, source, &now);
    struct edac_counts rise = edac_rise(source->seen, now);
    source->seen = now;
    if (source->is_controller) {
      rise = less(rise, explained);
      explained = (struct edac_counts){0};
    } else {
      edac_add(&explained, rise);
    }
    if (!edac_any(rise))
      continue;
    source->rose_ns = clock_now_ns();
    listener(context, source, rise);
  }
}

const char *edac_only_dimm_since(const struct edac *edac, uint64_t since_ns) {
  const struct edac_source *only = NULL;
  for (size_t i = 0; i < edac->count; i++) {
    if (edac->sources[i].rose_ns <= since_ns)
      continue;
    if (only)
      return "";
    only = &edac->sources[i];
  }
  return only && !only->is_controller ? only->label : "";
}

void edac_close(struct edac *edac) {
  free(edac->sources);
  *edac = (struct edac){0};
}
