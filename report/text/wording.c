#include "report/text/wording.h"

#include <inttypes.h>

#include "base/numbers.h"

const char *wording_explain(const char *name) {
  static const char *const explanations[][2] = {{"masked", "masked (no effect)"},
                                                {"ce", "corrected (CE)"},
                                                {"due", "detected uncorrectable (DUE)"},
                                                {"sdc", "silent corruption (SDC)"},
                                                {"overwritten", "overwritten before use"},
                                                {"latent", "latent (never read)"},
                                                {"silent", "silent (wrong data used)"},
                                                {"not_injected", "not injected"},
                                                {"identical", "identical final state"},
                                                {"within_tolerance", "loss within tolerance"},
                                                {"degraded", "degraded loss"},
                                                {"correct", "ECC correction"},
                                                {"refetch", "refetch from a clean copy"},
                                                {"rebuild", "rebuild from mirror or parity"},
                                                {"replay", "replay of the step"},
                                                {"replace", "replacement by a spare rank"},
                                                {"rollback", "rollback to a checkpoint"},
                                                {"relaunch", "relaunch of the job"},
                                                {"comm", "communication"},
                                                {"data", "data loading"}};
  for (size_t i = 0; i < COUNT_OF(explanations); i++)
    if (strcmp(name, explanations[i][0]) == 0)
      return explanations[i][1];
  return name;
}

static const char *meaning_of_exit_code(const json_t *result) {
  switch (result_exit_code(result)) {
  case CODE_OK:
    if (json_is_false(json_at(result, "finite")))
      return "no memory was corrupted, but the training diverged to NaN or infinity";
    return "state intact";
  case CODE_SYSTEM:
    return "ended by a system error";
  case CODE_BAD_INPUT:
    return "bad input, or a request that this machine cannot serve";
  case CODE_UNRECOVERABLE:
    return "ended by a failure that it could not recover from";
  case CODE_CORRUPT:
    if (json_count_at(result, "faults.outcomes.silent") > 0 &&
        json_figure_at(result, "faults.classes.sdc") == 0)
      return "wrong data was used, until the same fault was detected and ended the trial";
    return "wrong data was used without being detected";
  case CODE_SUSPECT:
    return "suspect the hardware";
  case CODE_STOPPED:
    return "stopped by a signal; --resume continues";
  default:
    return "this version does not know the exit code";
  }
}

struct phrase wording_ending(const json_t *result) {
  enum exit_code code = result_exit_code(result);
  struct phrase problems = wording_host_problems(result);
  const char *meaning = result_is_running(result) ? "not finished" : meaning_of_exit_code(result);
  if (!problems.text[0])
    return phrase_format("%s", meaning);
  if (code == CODE_SUSPECT)
    return phrase_format("%s: %s", problems.text, meaning);
  if (code == CODE_OK)
    return phrase_format("%s, but %s: suspect the hardware", meaning, problems.text);
  return phrase_format("%s; %s", meaning, problems.text);
}

struct phrase wording_unattributed_losses(const json_t *result) {
  uint64_t count = result_count_hosts(result).unattributed_losses;
  if (count == 0)
    return (struct phrase){""};
  return phrase_format("%" PRIu64 " %s could not be attributed to one host", count,
                       count == 1 ? "death or reboot" : "deaths or reboots");
}

struct phrase wording_host_problems(const json_t *result) {
  static const char *const singular_and_plural[RESULT_VERDICT_COUNT][2] = {
      [RESULT_HOST_DEAD] = {"host is dead", "hosts are dead"},
      [RESULT_HOST_FAILED] = {"host has failed", "hosts have failed"},
      [RESULT_HOST_SUSPECT] = {"host is suspect", "hosts are suspect"},
      [RESULT_HOST_UNSTABLE] = {"host is unstable", "hosts are unstable"},
      [RESULT_HOST_SLOW] = {"host is slow", "hosts are slow"}};
  struct result_hosts hosts = result_count_hosts(result);
  struct phrase problems = {""};
  for (int verdict = RESULT_HOST_OK + 1; verdict < RESULT_VERDICT_COUNT; verdict++) {
    size_t count = hosts.by_verdict[verdict];
    if (count > 0)
      phrase_append_item(&problems, "%zu %s", count, singular_and_plural[verdict][count > 1]);
  }
  if (hosts.unattributed_losses > 0)
    phrase_append_item(&problems, "%s", wording_unattributed_losses(result).text);
  if (!hosts.any_problem && result_exit_code(result) == CODE_SUSPECT)
    phrase_append_item(&problems, "not all hosts are healthy");
  return problems;
}

struct phrase wording_missing_edac(const json_t *result) {
  struct result_hosts hosts = result_count_hosts(result);
  if (hosts.without_edac == 0)
    return (struct phrase){""};
  return phrase_format("real ECC errors were not observable: no EDAC counters on %zu of %zu host%s",
                       hosts.without_edac, hosts.count, hosts.count == 1 ? "" : "s");
}

struct phrase wording_unexplained_trials(const json_t *result) {
  return phrase_from_json(result, "{unexplained:count} trial{unexplained:s} had errors or a final "
                                  "state that the injected fault does not explain");
}

static bool is_embedding_table(const json_t *result) {
  return strcmp(json_text_at(result, "model.type"), "embedding") == 0;
}

struct phrase wording_model(const json_t *result) {
  if (is_embedding_table(result))
    return phrase_from_json(result,
                            "an embedding table of {model.vocabulary} rows by {model.hidden}");
  return phrase_from_json(result,
                          "{model.type}, {model.layers} layers, hidden size {model.hidden}, "
                          "{model.parameters:count} parameters, {scenario.precision}");
}

struct phrase wording_parallelism(const json_t *result) {
  struct phrase text = phrase_from_json(
      json_at(result, "pipeline"),
      "{stages} pipeline stage{stages:s} x {replicas} data-parallel replica{replicas:s}, ");
  phrase_append_json(&text, json_at(result, "scenario"),
                     is_embedding_table(result) ? "{cache.protocol} coherence protocol"
                                                : "{pipeline.schedule} schedule");
  return text;
}

struct phrase wording_settings(const json_t *result) {
  return phrase_from_json(json_at(result, "scenario"),
                          "compute={compute} memory.ecc={memory.ecc} "
                          "recovery.redundancy={recovery.redundancy} isa={isa}");
}

struct phrase wording_bottleneck(const json_t *result) {
  const char *activity = json_text_at(result, "bandwidth.bound_by");
  bool idle = strcmp(activity, "idle") == 0;
  if (strcmp(activity, "compute") == 0)
    return phrase_format("compute, not memory; to stress the memory system, use compute=stream");
  /* Version 0.1 counted the overhead of a single rank as idle time. */
  if (strcmp(activity, "overhead") == 0 || (idle && result_has_one_rank(result)))
    return phrase_format("trainmem's own overhead; use more steps, or a larger model");
  return phrase_format("%s", idle ? "waiting for other ranks" : wording_explain(activity));
}

struct phrase wording_bubble(const json_t *result) {
  return phrase_from_json(json_at(result, "pipeline"),
                          "{measured_idle_fraction:.1%} measured; {idle_fraction:.1%} in theory, "
                          "with balanced stages and instant messages");
}

struct phrase wording_rank(const json_t *rank) {
  bool is_worker = json_is_integer(json_at(rank, "stage"));
  return phrase_from_json(rank, is_worker ? "rank {rank} (stage {stage}) on {host}"
                                          : "rank {rank} (a parameter server) on {host}");
}
