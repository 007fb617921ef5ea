#include "memory/host/edac.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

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

/* A source without a label goes by its folder's name. One without counters is left out. */
static void add_source(struct edac *edac, const char *folder, bool is_controller) {
  struct edac_source source = {.is_controller = is_controller};
  text_format(source.folder, sizeof source.folder, "%s", folder);
  FILE *label = fopen(path_join(path_join(edac->root.text, folder).text, "dimm_label").text, "re");
  if (!label || fscanf(label, "%79[^\n]", source.label) != 1)
    text_format(source.label, sizeof source.label, "%s", folder);
  if (label)
    fclose(label);
  if (read_counts(edac, &source, &source.seen))
    ARRAY_APPEND(edac->sources, edac->count, source);
}

/* Adds the controllers under the root, or the DIMMs of one. Some drivers call a DIMM a rank. */
static void add_folder(struct edac *edac, const char *folder) {
  DIR *listing = opendir(path_join(edac->root.text, folder).text);
  for (const struct dirent *entry = NULL; listing && (entry = readdir(listing));) {
    struct path child = path_join(folder, entry->d_name);
    bool is_controller = !folder[0] && text_starts_with(entry->d_name, "mc");
    bool is_dimm =
        text_starts_with(entry->d_name, "dimm") || text_starts_with(entry->d_name, "rank");
    if (is_controller)
      add_folder(edac, child.text);
    if (is_controller || (folder[0] && is_dimm))
      add_source(edac, child.text, is_controller);
  }
  if (listing)
    closedir(listing);
}

void edac_open(struct edac *edac, const char *root) {
  *edac = (struct edac){.root = path_join("", root)};
  add_folder(edac, "");
}

/* A counter that went down was reset, and has counted from zero since. */
static uint64_t rise_of(uint64_t before, uint64_t now) {
  return now >= before ? now - before : now;
}

void edac_poll(struct edac *edac, edac_listener *listener, void *context) {
  struct edac_counts explained = {0};
  for (size_t i = 0; i < edac->count; i++) {
    struct edac_source *source = &edac->sources[i];
    struct edac_counts now = source->seen;
    read_counts(edac, source, &now);
    struct edac_counts rise = {rise_of(source->seen.corrected, now.corrected),
                               rise_of(source->seen.uncorrected, now.uncorrected)};
    source->seen = now;
    if (source->is_controller) {
      rise.corrected -= min_u64(rise.corrected, explained.corrected);
      rise.uncorrected -= min_u64(rise.uncorrected, explained.uncorrected);
      explained = (struct edac_counts){0};
    } else {
      explained.corrected += rise.corrected;
      explained.uncorrected += rise.uncorrected;
    }
    if (rise.corrected || rise.uncorrected)
      listener(context, source->label, rise);
  }
}

void edac_close(struct edac *edac) {
  free(edac->sources);
  *edac = (struct edac){0};
}
