#include "report/html/report.h"

#include <unistd.h>

#include "report/export/result_status.h"
#include "report/export/run_folder.h"
#include "report/export/trace.h"
#include "report/export/trials.h"
#include "report/html/pages.h"

#define SWEEP_NAME "sweep.json"
#define PROBE_NAME "probe.json"

/* A probe may have been saved beside any of the others, and then follows it on the page. */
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
  if (!file_open(file.text, &fd, &bytes, error))
    return false;
  close(fd);
  return folder_read_status(file.text, value, error);
}

static bool read_contents(struct contents *contents, const char *folder, struct error *error) {
  if (!path_is_folder(folder))
    return fail_input(error, "%s is not a folder; name the one that --out gave", folder);
  return load(folder, SWEEP_NAME, &contents->sweep, error) &&
         (contents->sweep || load(folder, RESULT_FILE, &contents->result, error)) &&
         load(folder, PROBE_NAME, &contents->probe, error) &&
         (contents->sweep || contents->result || contents->probe ||
          fail_input(error,
                     "%s holds nothing to report: there is no " RESULT_FILE ", " SWEEP_NAME
                     " or " PROBE_NAME,
                     folder));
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
  if (contents->sweep)
    page_of_sweep(page, contents->sweep);
  else if (contents->result && !holds_run(contents))
    page_of_campaign(page, contents->result);
  else if (contents->result && !page_of_run(page, folder, contents->result, error))
    return false;
  return !contents->probe || page_of_probe(page, contents->probe, error) ||
         fail_within(error, "%s: ", path_join(folder, PROBE_NAME).text);
}

/* While a run has not ended, any trace is from an earlier report or launch, and is made again. The
 * page does not need it, so a failure is only a warning. */
static void put_trace(json_t *written, const char *folder, const json_t *result) {
  struct path name = path_join(folder, TRACE_FILE);
  struct error error;
  if (strcmp(json_text_at(result, "scenario.trace"), "on") != 0)
    return;
  bool ended = path_exists(path_join(folder, FAULTS_FILE).text); /* the ledger is merged last */
  if ((ended && path_exists(name.text)) || trace_merge(folder, result, &error))
    json_put(written, "trace", json_text(name.text));
  else
    json_array_append_new(json_at(written, "warnings"), json_text(error.message));
}

static json_t *describe_figures(const struct web_page *page, const char *export_to) {
  json_t *list = json_array();
  for (size_t i = 0; i < page->figure_count; i++) {
    const struct page_figure *figure = &page->figures[i];
    json_array_append_new(
        list,
        json_pack(
            "{ss so so}", "name", figure->name, "svg",
            json_text(export_to[0] ? page_figure_path(export_to, figure, "svg").text : NULL), "csv",
            json_text(export_to[0] ? page_figure_path(export_to, figure, "csv").text : NULL)));
  }
  return list;
}

static json_t *describe(const struct web_page *page, const struct contents *contents,
                        const char *folder, const char *export_to) {
  const json_t *first = contents->sweep    ? contents->sweep
                        : contents->result ? contents->result
                                           : contents->probe;
  return json_pack("{ss so so sn so s[]}", "kind", kind_of(contents), "status",
                   json_text(json_text_at(first, "status")), "report",
                   json_text(path_join(folder, PAGE_FILE).text), "trace", "figures",
                   describe_figures(page, export_to), "warnings");
}

bool report_write(const char *folder, const char *export_to, json_t **written,
                  struct error *error) {
  struct contents contents = {0};
  struct web_page page = {0};
  bool ok = read_contents(&contents, folder, error);
  if (ok)
    trials_add_missing_classes(folder, contents.result);
  ok = ok && page_begin(&page, kind_of(&contents), folder, error) &&
       compose(&page, &contents, folder, error) && page_publish(&page, folder, export_to, error);
  *written = ok ? describe(&page, &contents, folder, export_to) : NULL;
  if (ok && holds_run(&contents))
    put_trace(*written, folder, contents.result);
  page_free(&page);
  json_decref(contents.sweep);
  json_decref(contents.result);
  json_decref(contents.probe);
  return ok;
}
