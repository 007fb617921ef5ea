#include "report/html/report.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "report/export/campaign_trials.h"
#include "report/export/chrome_trace.h"
#include "report/folder/run_folder.h"
#include "report/html/pages.h"

struct contents {
  const char *kind; /* "run", "campaign", "sweep" or "probe" */
  json_t *result;   /* of the run, campaign or sweep */
  json_t *probe;    /* it may have been saved beside a result, and then follows that on the page */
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
  bool sweep = path_exists(path_join(folder, SWEEP_FILE).text);
  if (!load(folder, sweep ? SWEEP_FILE : RESULT_FILE, &contents->result, error) ||
      !load(folder, PROBE_FILE, &contents->probe, error))
    return false;
  if (sweep) {
    contents->kind = "sweep";
  } else if (contents->result) {
    contents->kind = result_is_campaign(contents->result) ? "campaign" : "run";
    trials_add_missing_classes(folder, contents->result);
  } else if (!contents->probe) {
    return fail_input(error, "%s holds nothing to report: there is no %s, %s or %s", folder,
                      RESULT_FILE, SWEEP_FILE, PROBE_FILE);
  }
  return true;
}

static bool holds(const struct contents *contents, const char *kind) {
  return strcmp(contents->kind, kind) == 0;
}

static bool compose(struct web_page *page, const struct contents *contents, const char *folder,
                    struct error *error) {
  page_begin(page, contents->kind, folder);
  if (holds(contents, "sweep"))
    page_of_sweep(page, contents->result);
  if (holds(contents, "campaign"))
    page_of_campaign(page, contents->result);
  if (holds(contents, "run") && !page_of_run(page, folder, contents->result, error))
    return false;
  if (contents->probe && !page_of_probe(page, contents->probe, error))
    return fail_within(error, "%s: ", path_join(folder, PROBE_FILE).text);
  page_end(page);
  return true;
}

/* Whether an earlier report wrote this file. A CSV has no room for a mark, so its header tells. */
static bool is_report_file(const char *name) {
  char start[512];
  FILE *in = fopen(name, "re");
  if (!in)
    return false;
  start[fread(start, 1, sizeof start - 1, in)] = '\0';
  fclose(in);
  if (!text_ends_with(name, ".csv"))
    return strstr(start, PAGE_MARK) != NULL;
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
  struct atomic_file stream;
  if (!folder_make(path_parent(name).text, error) || !atomic_file_open(&stream, name, true, error))
    return false;
  fputs(text, stream.out);
  return atomic_file_commit(&stream, true, error);
}

/* The path is "" if figures are not exported. */
static struct path figure_path(const char *export_to, const char *name, const char *extension) {
  if (!export_to[0])
    return (struct path){""};
  return path_join(export_to, phrase_format("%s.%s", name, extension).text);
}

/* Calls `visit` with the name and contents of each file of the report, until it fails. */
static bool each_file(const struct web_page *page, const char *folder, const char *export_to,
                      bool (*visit)(const char *name, const char *text, struct error *error),
                      struct error *error) {
  const char *name = NULL;
  json_t *files = NULL;
  json_object_foreach(export_to[0] ? page->figures : NULL, name, files) {
    if (!visit(figure_path(export_to, name, "svg").text, json_text_at(files, "svg"), error) ||
        !visit(figure_path(export_to, name, "csv").text, json_text_at(files, "csv"), error))
      return false;
  }
  return visit(path_join(folder, REPORT_FILE).text, page->html, error);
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
  const char *name = NULL;
  json_t *files = NULL;
  json_object_foreach(page->figures, name, files) {
    json_t *svg = json_text(figure_path(export_to, name, "svg").text);
    json_t *csv = json_text(figure_path(export_to, name, "csv").text);
    json_array_append_new(figures, json_pack("{ss so so}", "name", name, "svg", svg, "csv", csv));
  }
  const char *status =
      json_text_at(contents->result ? contents->result : contents->probe, "status");
  return json_pack("{ss so so sn so s[]}", "kind", contents->kind, "status", json_text(status),
                   "report", json_text(path_join(folder, REPORT_FILE).text), "trace", "figures",
                   figures, "warnings");
}

bool report_write(const char *folder, const char *export_to, json_t **written,
                  struct error *error) {
  struct contents contents = {.kind = "probe"};
  struct web_page page = {0};
  bool ok = read_contents(&contents, folder, error) && compose(&page, &contents, folder, error) &&
            publish(&page, folder, export_to, error);
  *written = ok ? describe(&page, &contents, folder, export_to) : NULL;
  if (ok && holds(&contents, "run"))
    put_trace(*written, folder, contents.result);
  page_free(&page);
  json_decref(contents.result);
  json_decref(contents.probe);
  return ok;
}
