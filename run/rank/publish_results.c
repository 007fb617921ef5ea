#include "run/rank/publish_results.h"

#include "base/numbers.h"
#include "report/export/result.h"
#include "report/folder/run_folder.h"
#include "run/rank/rank_records.h"
#include "run/rank/status_exchange.h"

/* Between results, the history is saved after any step with errors in it: for a first burst, and
 * then for at most one part in SAVE_SHARE of the time. The first few saves are free, or a single
 * slow one would use up the burst, and the next death would cost a recovery its record. */
enum { SAVE_SHARE = 200, FREE_SAVES = 16 };

void publish_history(struct rank *rank) {
  struct rank_output *output = &rank->output;
  struct error error;
  rank_records_collect(rank);
  if (rank->world->rank > 0 || !comm_ok(rank->world))
    return;
  uint64_t start_ns = clock_now_ns();
  if (!run_folder_save_history(output->folder.text, &rank->run.history, true, &error))
    step_ctx_fail(&rank->ctx, &error);
  if (++output->saves > FREE_SAVES)
    output->save_debt_ns =
        max_u64(output->save_debt_ns, start_ns) + SAVE_SHARE * (clock_now_ns() - start_ns);
}

void publish_result(struct rank *rank) {
  struct error error;
  publish_history(rank);
  if (rank->world->rank > 0 || !comm_ok(rank->world))
    return;
  json_t *result = result_build(&rank->run, NULL);
  if (!run_folder_publish(rank->output.folder.text, result, &error))
    step_ctx_fail(&rank->ctx, &error);
  json_decref(result);
  rank->output.published_ns = clock_now_ns();
}
