/* A page and its figures on disk. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/text.h"
#include "report/html/page.h"

struct path page_figure_path(const char *export_to, const struct page_figure *figure,
                             const char *extension) {
  char name[sizeof figure->name + 8];
  text_format(name, sizeof name, "%s.%s", figure->name, extension);
  return path_join(export_to, name);
}

/* A CSV has no place for a mark, and is known by its header. */
static bool is_ours(const char *name) {
  char start[512] = "";
  struct error ignored;
  int fd = -1;
  uint64_t bytes = 0;
  if (!file_open(name, &fd, &bytes, &ignored))
    return false;
  bool read = file_read_at(fd, name, 0, start, min_u64(bytes, sizeof start - 1), &ignored);
  close(fd);
  if (!read || !text_ends_with(name, ".csv"))
    return read && strstr(start, PAGE_MARK);
  const char *last = strstr(start, CHART_CSV_LAST);
  return text_starts_with(start, CHART_CSV_FIRST) && last && last < strchr(start, '\n');
}

static bool check_free(const char *name, struct error *error) {
  struct stat status;
  if (!name[0])
    return fail_input(error, "the folder's name is too long");
  return lstat(name, &status) != 0 || (S_ISREG(status.st_mode) && is_ours(name)) ||
         fail_input(error, "%s is in the way, and trainmem report did not write it; move it", name);
}

static bool check_writable(const char *folder, const char *flag, struct error *error) {
  struct path nearest = path_absolute(folder);
  while (nearest.text[0] && !path_exists(nearest.text))
    nearest = path_parent(nearest.text);
  if (!path_is_folder(nearest.text))
    return fail_input(error, "%s%s is not a folder; name another", flag,
                      nearest.text[0] ? nearest.text : folder);
  return access(nearest.text, W_OK | X_OK) == 0 ||
         fail_input(error, "%scannot write in %s: %s", flag, nearest.text, strerror(errno));
}

static bool publish(const char *name, const char *text, struct error *error) {
  struct file_draft draft;
  if (!file_draft_open(&draft, name, error))
    return false;
  /* It can be made again, and a sync could hold up a live run's checkpoint. */
  draft.hasty = true;
  return file_draft_publish(&draft, file_write(draft.fd, name, text, strlen(text), error), error);
}

bool page_publish(struct web_page *page, const char *folder, const char *export_to,
                  struct error *error) {
  struct path name = path_join(folder, PAGE_FILE);
  size_t count = export_to[0] ? page->figure_count : 0;
  bool ok = page_end(page, error) && check_writable(folder, "", error) &&
            check_free(name.text, error) &&
            (!export_to[0] || check_writable(export_to, "--export: ", error));
  for (size_t i = 0; ok && i < count; i++)
    ok = check_free(page_figure_path(export_to, &page->figures[i], "svg").text, error) &&
         check_free(page_figure_path(export_to, &page->figures[i], "csv").text, error);
  ok = ok && publish(name.text, page->html, error) &&
       (!export_to[0] || folder_make(export_to, error));
  for (size_t i = 0; ok && i < count; i++) {
    const struct page_figure *figure = &page->figures[i];
    ok = publish(page_figure_path(export_to, figure, "svg").text, figure->svg, error) &&
         publish(page_figure_path(export_to, figure, "csv").text, figure->csv, error);
  }
  return ok;
}
