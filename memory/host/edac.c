#include "memory/host/edac.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"

static bool read_line(const struct edac *edac, const char *folder, const char *name, char *out,
                      size_t size) {
  FILE *file = fopen(path_join(path_join(edac->root.text, folder).text, name).text, "re");
  bool ok = file && fgets(out, (int)size, file);
  if (file)
    fclose(file);
  out[ok ? strcspn(out, "\n") : 0] = '\0';
  return out[0];
}

static bool read_counts(const struct edac *edac, const struct edac_source *source,
                        struct edac_counts *counts) {
  char corrected[32];
  char uncorrected[32];
  if (!read_line(edac, source->folder, source->is_controller ? "ce_count" : "dimm_ce_count",
                 corrected, sizeof corrected) ||
      !read_line(edac, source->folder, source->is_controller ? "ue_count" : "dimm_ue_count",
                 uncorrected, sizeof uncorrected))
    return false;
  *counts = (struct edac_counts){strtoull(corrected, NULL, 10), strtoull(uncorrected, NULL, 10)};
  return true;
}

static bool add_source(struct edac *edac, const char *folder, bool is_controller) {
  struct edac_source source = {.is_controller = is_controller};
  text_format(source.folder, sizeof source.folder, "%s", folder);
  if (!read_line(edac, folder, "dimm_label", source.label, sizeof source.label))
    text_format(source.label, sizeof source.label, "%s", folder);
  if (!read_counts(edac, &source, &source.seen))
    return true;
  struct edac_source *sources = realloc(edac->sources, (edac->count + 1) * sizeof source);
  if (sources) {
    edac->sources = sources;
    sources[edac->count++] = source;
  }
  return sources != NULL;
}

/* Adds the controllers under the root, or the DIMMs of one. Some drivers call a DIMM a rank. */
static bool add_folder(struct edac *edac, const char *folder) {
  DIR *listing = opendir(path_join(edac->root.text, folder).text);
  bool ok = true;
  for (const struct dirent *entry = NULL; ok && listing && (entry = readdir(listing));) {
    struct path child = path_join(folder, entry->d_name);
    if (!folder[0] && text_starts_with(entry->d_name, "mc"))
      ok = add_folder(edac, child.text) && add_source(edac, child.text, true);
    else if (folder[0] &&
             (text_starts_with(entry->d_name, "dimm") || text_starts_with(entry->d_name, "rank")))
      ok = add_source(edac, child.text, false);
  }
  if (listing)
    closedir(listing);
  return ok;
}

bool edac_open(struct edac *edac, const char *root, struct error *error) {
  *edac = (struct edac){.root = path_join("", root)};
  return add_folder(edac, "") || fail_memory(error);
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
    edac->risen.corrected += rise.corrected;
    edac->risen.uncorrected += rise.uncorrected;
    if (rise.corrected || rise.uncorrected)
      listener(context, source->label, rise);
  }
}

void edac_close(struct edac *edac) {
  free(edac->sources);
  edac->sources = NULL;
  edac->count = 0;
}
