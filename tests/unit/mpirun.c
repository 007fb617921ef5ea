/* The defaults that mpirun is given, which never override the user's own settings. */
#include "cli/mpirun.h"

#include "tests/support.h"

static const char *command_for(const struct supervision *options, const struct words *given) {
  struct words command = {0};
  char joined[1024] = "";
  mpirun_command(&command, "self", options, 3, given);
  mpirun_set_defaults(options, given);
  for (size_t i = 0; i < command.count; i++)
    text_append(joined, sizeof joined, "%s ", command.items[i]);
  words_free(&command);
  return json_string_value(keep(json_string(joined)));
}

static const char *setting(const char *parameter) {
  char variable[64];
  text_format(variable, sizeof variable, "OMPI_MCA_%s", parameter);
  const char *value = getenv(variable);
  return value ? value : "unset";
}

static void spares_get_ulfm_and_only_local_ones_are_kept_to_tcp(void **state) {
  struct supervision options = {.spares = true, .blas_kernel = "Haswell"};
  clearenv();
  const char *command = command_for(&options, &(struct words){0});
  assert_contains(command, " -n 3 ");
  assert_contains(command, " --with-ft ulfm ");
  assert_contains(command, " -x OPENBLAS_CORETYPE=Haswell ");
  assert_string_equal(setting("async_mpi_finalize"), "1");
  assert_string_equal(setting("coll"), "^han");
  assert_string_equal(setting("pml"), "unset");
  assert_string_equal(setting("btl"), "unset");
  options.local = true;
  command_for(&options, &(struct words){0});
  assert_string_equal(setting("pml"), "ob1");
  assert_string_equal(setting("btl"), "self,sm,tcp");
}

static void the_users_settings_stand(void **state) {
  struct supervision options = {.local = true, .spares = true, .blas_kernel = "Haswell"};
  char *words[] = {"--mca", "pml", "ucx", "--with-ft", "mpi", "--mca", "btl_tcp_if_exclude", "ib0"};
  clearenv();
  setenv("OMPI_MCA_odls_base_sigkill_timeout", "5", 1);
  setenv("OPENBLAS_CORETYPE", "Zen", 1);
  const char *command = command_for(&options, &(struct words){words, COUNT_OF(words), false});
  check(!strstr(command, "ulfm") && !strstr(command, "Haswell"), "overridden in: %s", command);
  assert_string_equal(setting("odls_base_sigkill_timeout"), "5");
  assert_string_equal(setting("pml"), "unset");
  assert_string_equal(setting("btl_tcp_if_include"), "unset");
  assert_string_equal(setting("btl"), "self,sm,tcp");
}

static void no_two_launches_on_a_host_share_a_temporary_folder(void **state) {
  struct supervision options = {.local = true, .blas_kernel = ""};
  char *words[] = {"--mca", "orte_tmpdir_base", "elsewhere"};
  clearenv();
  setenv("TMPDIR", ".", 1);
  const char *first = command_for(&options, &(struct words){0});
  assert_contains(first, " --mca orte_top_session_dir ./ompi.trainmem.");
  assert_string_not_equal(first, command_for(&options, &(struct words){0}));
  assert_null(strstr(command_for(&options, &(struct words){words, COUNT_OF(words), false}), "top"));
  options.local = false;
  assert_null(strstr(command_for(&options, &(struct words){0}), "top"));
  clearenv();
}

RUN_TESTS(TEST(no_two_launches_on_a_host_share_a_temporary_folder),
          TEST(spares_get_ulfm_and_only_local_ones_are_kept_to_tcp), TEST(the_users_settings_stand))
