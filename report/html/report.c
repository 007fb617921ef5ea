#include "report/html/report.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/text.h"
#include "report/export/campaign_trials.h"
#include "report/export/chrome_trace.h"
#include "report/export/output_stream.h"
#include "report/export/result_status.h"
#include "report/folder/run_folder.h"
#include "report/html/pages.h"

/* A probe may have been saved beside a run, campaign or sweep, and then follows it on the page. */
struct contents {
  json_t *sweep, *result, *probe;
};

/* A file that is not there leaves `*value` NULL. */
static bool load(const char *folder, const char *name, json_t **value, struct error *error) {
  struct path file = path_join(folder, name);
  int fd = -1;
  uint64_t bytes = 0;
  if (!path_exists(file.text))
    return true;
  if (!file_open(file.text, &fd, &bytes, error)) /* this refuses a pipe, which might never end */

    return false;
  close(fd);
  return run_folder_read_status(file.text, value, error);
}

static bool read_contents(struct contents *contents, const char *folder, struct error *error) {
  if (!path_is_folder(folder))
    return fail_input(error, "%s is not a folder; name the one that --out gave", folder);
  if (!load(folder, SWEEP_FILE, &contents->sweep, error))
    return false;
  if (!contents->sweep && !load(folder, RESULT_FILE, &contents->result, error))
    return false;
  if (!load(folder, PROBE_FILE, &contents->probe, error))
    return false;
  trials_add_missing_classes(folder, contents->result);
  if (contents->sweep || contents->result || contents->probe)
    return true;
  return fail_input(error, "%s holds nothing to report: there is no %s, %s or %s", folder,
                    RESULT_FILE, SWEEP_FILE, PROBE_FILE);
}

static bool holds_run(const struct contents *contents) {
  return contents->result && !result_is_campaign(contents->result);
}

static const char *kind_of(const struct contents *contents) {
  if (contents->result)
    return holds_run(contents) ? "run" : "campaign";
  return contents->sweep ? "sweep" : "probe";
}

static bool compose(struct web_page *page, const struct contents *contents, const char *folder,
                    struct error *error) {
  if (!page_begin(page, kind_of(contents), folder, error))
    return false;
  if (contents->sweep)
    page_of_sweep(page, contents->sweep);
  else if (contents->result && !holds_run(contents))
    page_of_campaign(page, contents->result);
  else if (contents->result && !page_of_run(page, folder, contents->result, error))
    return false;
  if (contents->probe && !page_of_probe(page, contents->probe, error))
    return fail_within(error, "%s: ", path_join(folder, PROBE_FILE).text);
  return page_end(page, error);
}

/* Whether an earlier report wrote this file. A CSV has no room for a mark, so its header tells. */
static bool is_report_file(const char *name) {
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
  return text_starts_with(start, CHART_CSV_FIRST ",") && last && last < strchr(start, '\n');
}

static bool check_replaceable(const char *name, const char *text, struct error *error) {
  struct stat status;
  (void)text;
  if (!name[0])
    return fail_input(error, "the folder's name is too long");
  if (lstat(name, &status) != 0 || (S_ISREG(status.st_mode) && is_report_file(name)))
    return true;
  return fail_input(error, "%s is in the way, and trainmem report did not write it; move it", name);
}

/* The file is not synced: it can be made again, and a sync could delay a live run's checkpoint. */
static bool write_file(const char *name, const char *text, struct error *error) {
  struct output_stream stream;
  if (!folder_make(path_parent(name).text, error) ||
      !output_stream_open(&stream, name, true, error))
    return false;
  fputs(text, stream.out);
  return output_stream_commit(&stream, true, error);
}

/* The path is "" if figures are not exported. */
static struct path figure_path(const char *export_to, const struct page_figure *figure,
                               const char *extension) {
  if (!export_to[0])
    return (struct path){""};
  return path_join(export_to, phrase_format("%s.%s", figure->name, extension).text);
}

/* Calls `visit` with the name and contents of each file of the report, until it fails. */
static bool each_file(const struct web_page *page, const char *folder, const char *export_to,
                      bool (*visit)(const char *name, const char *text, struct error *error),
                      struct error *error) {
  bool ok = visit(path_join(folder, REPORT_FILE).text, page->html, error);
  for (size_t i = 0; ok && export_to[0] && i < page->figure_count; i++) {
    const struct page_figure *figure = &page->figures[i];
    ok = visit(figure_path(export_to, figure, "svg").text, figure->svg, error) &&
         visit(figure_path(export_to, figure, "csv").text, figure->csv, error);
  }
  return ok;
}

static bool publish(const struct web_page *page, const char *folder, const char *export_to,
                    struct error *error) {
  if (!output_folder_check_writable(folder, "", error))
    return false;
  if (export_to[0] && !output_folder_check_writable(export_to, "--export: ", error))
    return false;
  return each_file(page, folder, export_to, check_replaceable, error) &&
         each_file(page, folder, export_to, write_file, error);
}

/* Until a run has ended, any trace.json is out of date, so it is merged again. The page does not
 * need the trace, so a failure is only a warning. */
static void put_trace(json_t *written, const char *folder, const json_t *result) {
  struct path name = path_join(folder, TRACE_FILE);
  struct error error;
  if (strcmp(json_text_at(result, "scenario.trace"), "on") != 0)
    return;
  bool ended = path_exists(path_join(folder, FAULTS_FILE).text); /* this file is written last */
  if ((ended && path_exists(name.text)) || trace_merge(folder, result, &error))
    json_put(written, "trace", json_text(name.text));
  else
    result_add_warning(written, error.message);
}

static json_t *describe(const struct web_page *page, const struct contents *contents,
                        const char *folder, const char *export_to) {
  json_t *figures = json_array();
  for (size_t i = 0; i < page->figure_count; i++) {
    const struct page_figure *figure = &page->figures[i];
    json_array_append_new(figures,
                          json_pack("{ss so so}", "name", figure->name, "svg",
                                    json_text(figure_path(export_to, figure, "svg").text), "csv",
                                    json_text(figure_path(export_to, figure, "csv").text)));
  }
  const json_t *first = contents->sweep ? contents->sweep : contents->result;
  if (!first)
    first = contents->probe;
  return json_pack("{ss so so sn so s[]}", "kind", kind_of(contents), "status",
                   json_text(json_text_at(first, "status")), "report",
                   json_text(path_join(folder, REPORT_FILE).text), "trace", "figures", figures,
                   "warnings");
}

bool report_write(const char *folder, const char *export_to, json_t **written,
                  struct error *error) {
  struct contents contents = {0};
  struct web_page page = {0};
  bool ok = read_contents(&contents, folder, error) && compose(&page, &contents, folder, error) &&
            publish(&page, folder, export_to, error);
  *written = ok ? describe(&page, &contents, folder, export_to) : NULL;
  if (ok && holds_run(&contents))
    put_trace(*written, folder, contents.result);
  page_free(&page);
  json_decref(contents.sweep);
  json_decref(contents.result);
  json_decref(contents.probe);
  return ok;
}
