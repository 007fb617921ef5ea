/* What ranks and their supervisor tell each other survives its trip as text. */
#include <unistd.h>

#include "report/export/rank_message.h"
#include "report/records/relaunch_info.h"
#include "tests/support/launch.h"

static void assert_same(void *context, const struct rank_message *got) {
  const struct rank_message *sent = context;
  assert_int_equal(got->kind, sent->kind);
  assert_string_equal(got->text, sent->text ? sent->text : "");
  assert_string_equal(got->host, sent->host ? sent->host : "");
  assert_int_equal(got->code, sent->code);
  assert_int_equal(got->progress.step, sent->progress.step);
  assert_int_equal(got->progress.faults, sent->progress.faults);
  if (sent->seconds > 0)
    assert_near(got->seconds, sent->seconds, 0);
}

static void every_kind_of_message_is_read_as_it_was_sent(void **state) {
  struct rank_message messages[] = {
      {.kind = RANK_MESSAGE_NOTE, .text = "two\nlines"},
      {.kind = RANK_MESSAGE_PROGRESS, .progress = {.step = 7, .faults = 3}},
      {.kind = RANK_MESSAGE_ALIVE, .seconds = 1.5},
      {.kind = RANK_MESSAGE_STARTED, .text = "runs/\xff"},
      {.kind = RANK_MESSAGE_TRAINING},
      {.kind = RANK_MESSAGE_LOST, .text = "rank 3 is silent", .host = "n1", .seconds = 2.5},
      {.kind = RANK_MESSAGE_ERROR, .text = "no", .code = CODE_BAD_INPUT},
      {.kind = RANK_MESSAGE_DEFECT, .text = "broken", .code = CODE_SYSTEM}};
  for (size_t i = 0; i < COUNT_OF(messages); i++) {
    fflush(stdout);
    int saved = dup(STDOUT_FILENO);
    assert_non_null(freopen("line", "w", stdout));
    printf("[1,0]<stdout>:");
    rank_message_send(&messages[i]);
    dup2(saved, STDOUT_FILENO);
    close(saved);
    assert_int_equal(occurrences(read_text("line", NULL), "\n"), 1);
    assert_true(rank_message_parse(read_text("line", NULL), assert_same, &messages[i]));
  }
  assert_false(rank_message_parse(RANK_MESSAGE_MARK "{\"alive\": ", assert_same, NULL));
  assert_false(rank_message_parse("{\"alive\": 1}", assert_same, NULL));
}

static void a_relaunch_is_told_of_its_loss_and_a_first_launch_of_none(void **state) {
  struct relaunch_info sent = {.why = "a host was lost", .detect_s = 2.5, .noticed_unix_s = 1e9};
  struct relaunch_info got;
  relaunch_info_add_dead_host(&sent, "a");
  relaunch_info_add_dead_host(&sent, "b");
  char *text = relaunch_info_format(&sent);
  assert_true(relaunch_info_parse(&got, text));
  assert_string_equal(got.why, sent.why);
  assert_string_equal(got.host, "");
  assert_near(got.detect_s, 2.5, 0);
  assert_near(got.noticed_unix_s, 1e9, 0);
  assert_int_equal(got.dead_host_count, 2);
  assert_string_equal(got.dead_hosts[1].name, "b");
  free(text);
  relaunch_info_free(&sent);
  relaunch_info_free(&got);
  assert_false(relaunch_info_parse(&got, ""));
}

RUN_TESTS(TEST(every_kind_of_message_is_read_as_it_was_sent),
          TEST(a_relaunch_is_told_of_its_loss_and_a_first_launch_of_none))
