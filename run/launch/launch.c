#include "run/launch/launch.h"

#include <math.h>
#include <signal.h>

#include "base/clock.h"
#include "base/text.h"

enum { STATUS_KILLED = 128 + SIGKILL };

/* mpirun writes a notice all at once, so a rule that nothing closes was something else. */
#define NOTICE_WITHIN_NS NS_PER_S
/* It starts one rank after another far faster than this. */
#define NEXT_RANK_WITHIN_NS (3 * NS_PER_S)

bool launch_got_going(const struct launch *launch) {
  return launch->said.folder.text[0] || launch->said.next_within_s > 0 || launch->said.lost.why[0];
}

bool launch_saw_death(const struct launch *launch) {
  return launch->notices.evidence != EVIDENCE_NONE || launch->child.status == STATUS_KILLED ||
         launch->child.signal != 0;
}

static double silent_s(const struct launch *launch) {
  return clock_seconds(clock_now_ns() - launch->heard_ns);
}

static void note_time(struct launch *launch, double detect_s) {
  if (launch->loss.noticed_unix_s > 0)
    return;
  launch->loss.detect_s = detect_s;
  launch->loss.noticed_unix_s = clock_unix_s();
}

static void end_job(struct launch *launch) {
  launch->notices.ending = true;
  child_end(&launch->child);
}

/* Once mpirun has exited it needs no ending, and what it still has to say is worth hearing. */
static void cut_short(struct launch *launch, double detect_s) {
  launch->cut_short = true;
  note_time(launch, detect_s);
  if (!launch->child.exited)
    end_job(launch);
}

static void take_relayed(struct launch *launch) {
  const struct relayed *said = &launch->said;
  launch->heard_ns = clock_now_ns();
  launch->heard_awake_ns = launch->event_loop->awake_ns;
  launch->notices.job_up = launch_got_going(launch);
  if (said->defect.code != CODE_OK && !launch->cut_short)
    cut_short(launch, 0);
  if (said->lost.why[0] && !launch->cut_short) {
    text_format(launch->loss.why, sizeof launch->loss.why, "%s", said->lost.why);
    cut_short(launch, fmax(0, said->lost.silent_s));
  }
}

static void on_line(void *context, const char *line) {
  struct launch *launch = context;
  struct error before = launch->said.error;
  if (console_take_relayed(launch->console, line, &launch->said)) {
    if (launch->cut_short) /* what fails in a job that is being ended is no refusal */
      launch->said.error = before;
    take_relayed(launch);
  } else {
    launch->notice_awake_ns = launch->event_loop->awake_ns;
    mpirun_output_take(&launch->notices, line);
  }
}

/* mpirun forwards SIGUSR1 and kills nothing, while SIGTERM leaves ranks a second at most. Ranks
 * that have not started have nothing to save. */
static void pass_on_stop(struct launch *launch) {
  if (launch->stops_passed == launch->event_loop->stops || launch->child.ending)
    return;
  launch->stops_passed = launch->event_loop->stops;
  bool gently = launch->said.folder.text[0] && launch->stops_passed == 1;
  console_note(launch->console,
               gently ? "stopping after this step; a second Ctrl-C ends the run at once"
                      : "ending the run");
  if (gently)
    child_signal(&launch->child, SIGUSR1);
  else
    end_job(launch);
}

static void watch_for_silence(struct launch *launch) {
  double promised_s = launch->said.next_within_s;
  double allowed_s = promised_s > 0 ? promised_s : clock_seconds(launch->start_within_ns);
  if (launch->child.ending ||
      clock_seconds(launch->event_loop->awake_ns - launch->heard_awake_ns) <= allowed_s)
    return;
  text_format(launch->loss.why, sizeof launch->loss.why,
              launch_got_going(launch) ? "rank 0 has been silent for %.3g s"
                                       : "the ranks did not start within %.3g s",
              allowed_s);
  cut_short(launch, silent_s(launch));
}

/* Under ULFM nothing reports a rank that dies in MPI_Init, and the others wait for it for ever. */
static void watch_for_early_death(struct launch *launch) {
  if (!launch->ranks_to_count || launch_got_going(launch) || launch->child.ending)
    return;
  uint64_t now_ns = launch->event_loop->awake_ns;
  int count = child_count_running(&launch->child, launch->self);
  if (count != launch->ranks_counted)
    launch->counted_awake_ns = now_ns;
  launch->ranks_counted = count;
  if (count == 0 || count >= launch->ranks_to_count ||
      now_ns - launch->counted_awake_ns <= NEXT_RANK_WITHIN_NS)
    return;
  text_format(launch->loss.why, sizeof launch->loss.why, "a rank died while MPI was starting");
  cut_short(launch, silent_s(launch));
}

/* The ranks' account comes first, since they know each other's numbers after a replacement. */
static void explain(struct launch *launch) {
  struct loss *loss = &launch->loss;
  const struct child *child = &launch->child;
  text_format(loss->host, sizeof loss->host, "%s",
              launch->said.lost.host[0] ? launch->said.lost.host : launch->notices.host);
  if (launch->notices.why[0] && !launch->said.lost.why[0])
    text_format(loss->why, sizeof loss->why, "%s", launch->notices.why);
  else if (!loss->why[0] && child->signal)
    text_format(loss->why, sizeof loss->why, "mpirun was killed by signal %d", child->signal);
  else if (!loss->why[0])
    text_format(loss->why, sizeof loss->why,
                "a rank was killed or a host was lost (mpirun ended with status %d)",
                child->status);
}

bool launch_run(struct launch *launch, const struct argv *command, struct error *error) {
  struct event_loop *event_loop = launch->event_loop;
  launch->notices.console = launch->console;
  launch->heard_ns = clock_now_ns();
  launch->heard_awake_ns = event_loop->awake_ns;
  if (!child_start(&launch->child, event_loop, command, on_line, launch, error))
    return false;
  do {
    event_loop_turn(event_loop);
    if (event_loop->awake_ns - launch->notice_awake_ns > NOTICE_WITHIN_NS)
      mpirun_output_flush(&launch->notices);
    if (launch->child.exited) {
      note_time(launch, silent_s(launch));
    } else {
      pass_on_stop(launch);
      watch_for_silence(launch);
      watch_for_early_death(launch);
    }
  } while (child_tend(&launch->child));
  mpirun_output_flush(&launch->notices);
  explain(launch);
  return true;
}
