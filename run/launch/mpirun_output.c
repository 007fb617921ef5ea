#include "run/launch/mpirun_output.h"

#include <string.h>

#include "base/numbers.h"
#include "base/text.h"

enum { SHORTEST_RULE = 40 };

/* The notices of a loss, as Open MPI 4.1 and 5 word them. Any other notice is shown unchanged. */
static const struct known_notice {
  const char *phrase;
  enum evidence evidence;
  bool needs_job;          /* before MPI is up, it means that the job could not start */
  const char *before_host; /* the text that precedes a host's name, or NULL */
} known_notices[] = {
    {"exited on signal", EVIDENCE_RANK, false, " on node "},
    {"lost communication with a remote daemon", EVIDENCE_HOST, true, " on node "},
    {"A daemon failed to report back", EVIDENCE_HOST, true, "Remote host: "},
    {"peer process has unexpectedly disconnected", EVIDENCE_PEER, false, "Peer host: "},
    {"calling \"abort\"", EVIDENCE_ABORT, true, NULL},
    {"MPI_ABORT was invoked", EVIDENCE_ABORT, true, NULL},
    {"Primary job terminated normally", EVIDENCE_NONE, false, NULL},
};

struct word {
  char text[72];
};

/* Finds the word after the last `label` in `text`. */
static struct word word_after(const char *text, const char *label) {
  struct word word = {""};
  for (const char *at = strstr(text, label); at; at = strstr(at, label)) {
    at += strlen(label);
    text_format(word.text, sizeof word.text, "%.*s", (int)strcspn(at, " "), at);
  }
  return word;
}

static void record_evidence(struct mpirun_output *output, const struct known_notice *known,
                            const char *text) {
  if (known->evidence <= output->evidence)
    return;
  output->evidence = known->evidence;
  if (!known->before_host)
    return;
  struct word host = word_after(text, known->before_host);

  /* A connection may have closed only because its rank gave up on the one that really died. */
  text_format(output->host, sizeof output->host, "%s",
              known->evidence == EVIDENCE_PEER ? "" : host.text);
  if (known->evidence == EVIDENCE_RANK)
    text_format(output->why, sizeof output->why, "rank %s on %s was killed by signal %s",
                word_after(text, "process rank ").text, host.text,
                word_after(text, "on signal ").text);
  else if (known->evidence == EVIDENCE_PEER)
    text_format(output->why, sizeof output->why, "a rank on %s was killed or cut off", host.text);
  else
    text_format(output->why, sizeof output->why, "mpirun lost touch with %s", host.text);
}

/* Versions of Open MPI break their lines in different places. */
static void collapse_spaces(char *out, const char *text) {
  for (bool spaced = true; *text; text++) {
    bool space = strchr(" \t\r\n", *text) != NULL;
    if (!space || !spaced)
      *out++ = space ? ' ' : *text;
    spaced = space;
  }
  *out = '\0';
}

static bool recognise(struct mpirun_output *output) {
  char text[sizeof output->notice];
  collapse_spaces(text, output->notice);
  for (const struct known_notice *known = known_notices;
       known < known_notices + COUNT_OF(known_notices); known++)
    if (strstr(text, known->phrase) && (output->job_up || !known->needs_job)) {
      record_evidence(output, known, text);
      return true;
    }
  return false;
}

void mpirun_output_flush(struct mpirun_output *output) {
  if (output->notice[0])
    console_note(output->console, output->notice);
  output->notice[0] = '\0';
}

/* Some lines outside notices say only that there were more such notices, how to hurry mpirun, or
 * that a collective was cut short, which the ranks report better. */
static bool is_noise(const struct mpirun_output *output, const char *line) {
  if (text_starts_with(line, "NBC_Progress: an error") || text_starts_with(line, "Error in NBC_"))
    return true;
  return (output->ending || output->evidence != EVIDENCE_NONE) &&
         (strstr(line, " sent help message ") || strstr(line, "_base_help_aggregate") ||
          strstr(line, "hit ctrl-c again"));
}

void mpirun_output_take(struct mpirun_output *output, const char *line) {
  size_t length = strlen(line);
  bool rule = length >= SHORTEST_RULE && strspn(line, "-") == length;
  if (strlen(output->notice) + length + 2 > sizeof output->notice) {
    mpirun_output_flush(output);
    console_note(output->console, line);
  } else if (output->notice[0]) {
    text_append(output->notice, sizeof output->notice, "\n%s", line);
    if (rule && (output->ending || recognise(output)))
      output->notice[0] = '\0';
    else if (rule)
      mpirun_output_flush(output);
  } else if (rule) {
    text_format(output->notice, sizeof output->notice, "%s", line);
  } else if (line[0] && !is_noise(output, line)) {
    console_note(output->console, line);
  }
}
