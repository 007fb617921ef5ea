#include "run/launch/mpirun_output.h"

#include <string.h>

#include "base/numbers.h"
#include "base/text.h"

enum { SHORTEST_RULE = 40 };

/* As Open MPI 4.1 and 5 word them. One that is not here is only shown. */
static const struct known {
  const char *phrase;
  enum evidence evidence;
  bool needs_job; /* it may also mean that the job could not start */
  const char *before_host;
} knowns[] = {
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

/* The word after the last `label`. */
static struct word word_after(const char *text, const char *label) {
  struct word word = {""};
  for (const char *at = strstr(text, label); at; at = strstr(at, label)) {
    at += strlen(label);
    text_format(word.text, sizeof word.text, "%.*s", (int)strcspn(at, " "), at);
  }
  return word;
}

static void record(struct mpirun_output *notices, const struct known *known, const char *text) {
  if (known->evidence <= notices->evidence)
    return;
  notices->evidence = known->evidence;
  if (!known->before_host)
    return;
  struct word host = word_after(text, known->before_host);

  /* A connection may have closed only because its rank gave up on the one that really died. */
  text_format(notices->host, sizeof notices->host, "%s",
              known->evidence == EVIDENCE_PEER ? "" : host.text);
  if (known->evidence == EVIDENCE_RANK)
    text_format(notices->why, sizeof notices->why, "rank %s on %s was killed by signal %s",
                word_after(text, "process rank ").text, host.text,
                word_after(text, "on signal ").text);
  else if (known->evidence == EVIDENCE_PEER)
    text_format(notices->why, sizeof notices->why, "a rank on %s was killed or cut off", host.text);
  else
    text_format(notices->why, sizeof notices->why, "mpirun lost touch with %s", host.text);
}

/* Versions break their lines in different places. */
static void unfold(char *out, const char *text) {
  for (bool spaced = true; *text; text++) {
    bool space = strchr(" \t\r\n", *text) != NULL;
    if (!space || !spaced)
      *out++ = space ? ' ' : *text;
    spaced = space;
  }
  *out = '\0';
}

static bool recognise(struct mpirun_output *notices) {
  char text[sizeof notices->held];
  unfold(text, notices->held);
  for (const struct known *known = knowns; known < knowns + COUNT_OF(knowns); known++)
    if (strstr(text, known->phrase) && (notices->job_up || !known->needs_job)) {
      record(notices, known, text);
      return true;
    }
  return false;
}

void mpirun_output_flush(struct mpirun_output *notices) {
  if (notices->held[0])
    console_note(notices->console, notices->held);
  notices->held[0] = '\0';
}

/* Loose lines that say only that there were more such notices, how to hurry mpirun, or that a
 * collective was cut short, which the ranks report better. */
static bool is_aside(const struct mpirun_output *notices, const char *line) {
  if (text_starts_with(line, "NBC_Progress: an error") || text_starts_with(line, "Error in NBC_"))
    return true;
  return (notices->ending || notices->evidence != EVIDENCE_NONE) &&
         (strstr(line, " sent help message ") || strstr(line, "_base_help_aggregate") ||
          strstr(line, "hit ctrl-c again"));
}

void mpirun_output_take(struct mpirun_output *notices, const char *line) {
  size_t length = strlen(line);
  bool rule = length >= SHORTEST_RULE && strspn(line, "-") == length;
  if (strlen(notices->held) + length + 2 > sizeof notices->held) {
    mpirun_output_flush(notices);
    console_note(notices->console, line);
  } else if (notices->held[0]) {
    text_append(notices->held, sizeof notices->held, "\n%s", line);
    if (rule && (notices->ending || recognise(notices)))
      notices->held[0] = '\0';
    if (rule)
      mpirun_output_flush(notices);
  } else if (rule) {
    text_format(notices->held, sizeof notices->held, "%s", line);
  } else if (line[0] && !is_aside(notices, line)) {
    console_note(notices->console, line);
  }
}
