/* The man page and bash's completion. */
#include "run/scenario/scenario.h"
#include "tests/support/launch.h"

static void the_man_page_has_every_key_and_formats_cleanly(void **state) {
  const char *page = read_text(BUILD_DIR "/trainmem.1", NULL);
  for (size_t i = 0; i < scenario_options.count; i++)
    assert_contains(page, scenario_options.options[i].key);
  assert_contains(page, "\\-\\-mpi\\-args");
  if (shell("groff --version").code != 0)
    skip();
  struct exit exit = shell("groff -man -ww -z '" BUILD_DIR "/trainmem.1'");
  assert_exit(exit, 0);
  assert_string_equal(exit.err, "");
}

static void completion_offers_commands_flags_keys_and_values(void **state) {
  static const char *const cases[][2] = {
      {"pr", "probe"},
      {"run --res", "--resume"},
      {"plan --res", ""},
      {"run dem", "demo"},
      {"run demo pipeline.s", "pipeline.stages= pipeline.schedule="},
      {"run memory.ecc=c", "crc chipkill"},
      {"run model=gpt2-", "gpt2-xl"},
      {"run trace=", "on off"},
      {"run --out de", ""},
      {"probe latency str", "stride="},
      {"probe comm str", ""},
      {"ecc chip", "chipkill"}};
  write_text("complete.sh",
             "source '" BUILD_DIR "/trainmem.bash'\n"
             "COMP_LINE=\"trainmem $1\" COMP_POINT=${#COMP_LINE} COMP_WORDS=($COMP_LINE)\n"
             "COMP_CWORD=$((${#COMP_WORDS[@]} - 1))\n"
             "_trainmem\nprintf %s \"${COMPREPLY[*]}\"\n");
  for (size_t i = 0; i < COUNT_OF(cases); i++)
    assert_string_equal(shell("bash complete.sh '%s'", cases[i][0]).out, cases[i][1]);
}

RUN_TESTS(TEST(the_man_page_has_every_key_and_formats_cleanly),
          TEST(completion_offers_commands_flags_keys_and_values))
