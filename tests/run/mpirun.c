/* The defaults that mpirun is given, which never override the user's own settings. */
#include "run/launch/mpirun.h"

#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/support.h"

static const char *command_for(const struct mpirun *options, const char *mpi_args) {
  struct error error;
  struct mpirun mpirun;
  struct argv command = {0};
  char joined[1024] = "";
  assert_ok(mpirun_open(&mpirun, mpi_args, &error));
  mpirun.local = options->local;
  mpirun.ulfm = options->ulfm;
  mpirun.blas_kernel = options->blas_kernel;
  mpirun_command(&mpirun, 3, &command);
  mpirun_set_defaults(&mpirun);
  mpirun_free(&mpirun);
  for (size_t i = 0; i < command.count; i++)
    text_append(joined, sizeof joined, "%s ", command.items[i]);
  argv_free(&command);
  return json_string_value(keep(json_string(joined)));
}

static const char *setting(const char *parameter) {
  char variable[64];
  text_format(variable, sizeof variable, "OMPI_MCA_%s", parameter);
  const char *value = getenv(variable);
  return value ? value : "unset";
}

static void spares_get_ulfm_and_only_local_ones_are_kept_to_tcp(void **state) {
  struct mpirun options = {.ulfm = true, .blas_kernel = "Haswell"};
  clearenv();
  const char *command = command_for(&options, "");
  assert_contains(command, " -n 3 ");
  assert_contains(command, " --with-ft ulfm ");
  assert_contains(command, " -x OPENBLAS_CORETYPE=Haswell ");
  assert_string_equal(setting("async_mpi_finalize"), "1");
  assert_string_equal(setting("coll"), "^han,cuda");
  assert_contains(command, " -x GLIBC_TUNABLES=glibc.malloc.tcache_count=0 ");
  assert_string_equal(setting("pml"), "unset");
  assert_string_equal(setting("btl"), "unset");
  options.local = true;
  command_for(&options, "");
  assert_string_equal(setting("pml"), "ob1");
  assert_string_equal(setting("btl"), "self,sm,tcp");
}

static void the_users_settings_stand(void **state) {
  struct mpirun options = {.local = true, .ulfm = true, .blas_kernel = "Haswell"};
  const char *words = "--mca pml ucx --with-ft mpi --mca btl_tcp_if_exclude ib0";
  clearenv();
  setenv("OMPI_MCA_odls_base_sigkill_timeout", "5", 1);
  setenv("OPENBLAS_CORETYPE", "Zen", 1);
  const char *command = command_for(&options, words);
  check(!strstr(command, "ulfm") && !strstr(command, "Haswell"), "overridden in: %s", command);
  assert_string_equal(setting("odls_base_sigkill_timeout"), "5");
  assert_string_equal(setting("pml"), "unset");
  assert_string_equal(setting("btl_tcp_if_include"), "unset");
  assert_string_equal(setting("btl"), "self,sm,tcp");
}

static void oversubscribed_hosts_are_unbound_by_an_option(void **state) {
  struct mpirun options = {.blas_kernel = ""};
  const char *words = "--oversubscribe --hostfile hosts --cpu-set 0";
  clearenv();
  assert_contains(command_for(&options, "--oversubscribe --hostfile hosts"), " --bind-to none ");
  assert_null(strstr(command_for(&options, words), "--bind-to"));
}

static void no_two_launches_on_a_host_share_a_temporary_folder(void **state) {
  struct mpirun options = {.local = true, .blas_kernel = ""};
  const char *words = "--mca orte_tmpdir_base elsewhere";
  clearenv();
  setenv("TMPDIR", ".", 1);
  const char *first = command_for(&options, "");
  assert_contains(first, " --mca orte_top_session_dir ./ompi.trainmem.");
  assert_string_not_equal(first, command_for(&options, ""));
  assert_null(strstr(command_for(&options, words), "top"));
  options.local = false;
  assert_null(strstr(command_for(&options, ""), "top"));
  clearenv();
}

static const char *local_command_for(const char *mpi_args) {
  return command_for(&(struct mpirun){.local = true}, mpi_args);
}

/* The stand-in for mpirun prints `answer`, and leaves a file to show that it was asked. */
static void reset_environment(const char *answer) {
  char script[512];
  clearenv();
  setenv("HOME", "home", 1);
  setenv("TRAINMEM_MPIRUN", "mpi/bin/mpirun", 1);
  text_format(script, sizeof script, "#!/bin/sh\n: >asked\nprintf '%s'\n", answer);
  write_text("mpi/bin/mpirun", script);
  assert_int_equal(chmod("mpi/bin/mpirun", 0700), 0);
  unlink("asked");
}

static bool stays_local(const char *mpi_args) {
  struct error error;
  struct mpirun mpirun;
  assert_ok(mpirun_open(&mpirun, mpi_args, &error));
  bool local = mpirun_stays_local(&mpirun);
  mpirun_free(&mpirun);
  return local;
}

static void harmless_settings_are_local_without_asking(void **state) {
  static const char *const cases[] = {"", "--tag-output -x HOSTS=--hostfile",
                                      "--bindto core --map-by=slot:pe=2",
                                      "--mca pml ucx --prtemca rmaps_base_verbose 5 -v"};
  write_text("home/.openmpi/mca-params.conf", "# orte_default_hostfile = hosts\nbtl = ^uct\n");
  write_text("mpi/etc/prte-default-hostfile", "# node2 slots=4\n\n");
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    reset_environment("");
    check(stays_local(cases[i]) && !path_exists("asked"), "in doubt about '%s'", cases[i]);
  }
}

static void what_could_name_hosts_is_not_local_without_an_answer(void **state) {
  static const char *const arguments[] = {"--host=a,b",
                                          "-H a",
                                          "--hostf hosts",
                                          "--default-hostfile hosts",
                                          "-rf ranks",
                                          "--map-by rankfile:file=ranks",
                                          "--mapby=SEQ:FILE=hosts",
                                          "--mca orte_default_hostfile hosts",
                                          "-gmca orte_default_dash_host a",
                                          "--prtemca prte_default_hostfile hosts",
                                          "--prtemca mapby seq",
                                          "--mca rmaps_rank_file_path ranks",
                                          "--tune tuned",
                                          "--app apps",
                                          "--option-of-a-later-version"};
  static const char *const variables[][2] = {
      {"OMPI_MCA_orte_rankfile", "ranks"},
      {"OMPI_MCA_mca_base_param_files", "mine.conf"},
      {"PRTE_MCA_prte_default_dash_host", "a"},
      {"PRTE_MCA_rmaps_default_mapping_policy", "rankfile:file=ranks"},
      {"SLURM_JOBID", "7"},
      {"PBS_JOBID", "7"},
      {"LSB_JOBID", "7"},
      {"FLUX_URI", "somewhere"}};
  static const char *const files[][2] = {
      {"home/.openmpi/mca-params.conf", "btl = self\r\n  orte_default_hostfile = hosts\r\n"},
      {"home/.prte/mca-params.conf", "prte_default_hostfile=hosts"},
      {"mpi/etc/openmpi-mca-params-override.conf", "orte_default_dash_host = a\n"},
      {"mpi/etc/openmpi-default-hostfile", "# ours\na slots=2\n"},
      {"mpi/etc/prte-default-hostfile", "a\n"}};
  for (size_t i = 0; i < COUNT_OF(arguments); i++) {
    reset_environment("");
    check(!stays_local(arguments[i]), "local despite %s", arguments[i]);
  }
  for (size_t i = 0; i < COUNT_OF(variables); i++) {
    reset_environment("");
    setenv(variables[i][0], variables[i][1], 1);
    check(!stays_local(""), "local despite %s", variables[i][0]);
  }
  for (size_t i = 0; i < COUNT_OF(files); i++) {
    reset_environment("");
    write_text(files[i][0], files[i][1]);
    check(!stays_local(""), "local despite %s", files[i][0]);
    unlink(files[i][0]);
  }
}

static void in_doubt_mpiruns_map_and_allocation_decide(void **state) {
  static const struct {
    const char *answer;
    bool local;
  } cases[] = {
      {" Data for node: localhost\\tNum slots: 2\\n", true},
      {"  localhost: slots=2 max_slots=0\\nData for node: localhost\\tNum slots: 2", true},
      {"Data for node: localhost\\tNum slots: 2\\nData for node: far\\tNum slots: 2", false},
      {"  far: slots=2 max_slots=0\\nData for node: localhost\\tNum slots: 2", false},
      {"  localhost: slots=2 max_slots=0\\nThe rankfile names a host that...", false}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    reset_environment(cases[i].answer);
    check(stays_local("--tune tuned") == cases[i].local, "misread: %s", cases[i].answer);
  }
}

static void binding_and_oversubscription_give_way_in_any_spelling(void **state) {
  static const struct {
    const char *arguments;
    bool unbound, oversubscribed;
  } cases[] = {{"", true, true},
               {"--cpu-set 0 -x NOTE=map-by", true, true},
               {"--bindto core", false, true},
               {"--bind-to-core", false, true},
               {"--mapby slot:pe=2", false, false},
               {"--map-by=node", false, false},
               {"--nooversubscribe", true, false},
               {"--mca rmaps_base_mapping_policy slot:PE=2", false, true},
               {"--tune other,bound", false, true}};
  write_text("bound", "-x A=1 --mca hwloc_base_binding_policy core\n");
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    reset_environment("");
    const char *command = local_command_for(cases[i].arguments);
    bool unbound = strcmp(setting("hwloc_base_binding_policy"), "none") == 0;
    bool oversubscribed = strstr(command, " --oversubscribe ");
    check(unbound == cases[i].unbound && oversubscribed == cases[i].oversubscribed,
          "unbound is %d in: %s", unbound, command);
  }
}

static void a_list_of_variables_from_any_source_rules_out_x(void **state) {
  const char *lines[4];
  reset_environment("");
  write_text("tuned", "--mca mca_base_env_list A=1\n");
  lines[0] = local_command_for("--mca mca_base_env_list A=1");
  lines[1] = local_command_for("--tune tuned");
  setenv("OMPI_MCA_mca_base_env_list", "A=1", 1);
  lines[2] = local_command_for("");
  reset_environment("");
  write_text("home/.openmpi/mca-params.conf", "mca_base_env_list = A=1;B\n");
  lines[3] = local_command_for("");
  for (size_t i = 0; i < COUNT_OF(lines); i++) {
    assert_null(strstr(lines[i], " -x "));
    assert_contains(lines[i], " OPENBLAS_NUM_THREADS=1 ");
  }
}

/* Open MPI refuses a list of interfaces to use beside a list of those to leave out. */
static void interfaces_left_out_in_a_file_rule_out_loopback(void **state) {
  reset_environment("");
  write_text("mpi/etc/openmpi-mca-params.conf", "btl_tcp_if_exclude = docker0\n");
  local_command_for("");
  assert_string_equal(setting("btl_tcp_if_include"), "unset");
  assert_string_equal(setting("pml"), "ob1");
}

static void parameter_files_of_any_bytes_are_survived(void **state) {
  static const char *const pieces[] = {"--mca ", "--tune ", "tuned ", "-x", "=", " ",    "\n", "\r",
                                       "#",      "-",       "_",      ",",  ":", "\xff", "map"};
  struct random random = test_random();
  reset_environment("");
  for (int round = test_rounds(200); round > 0; round--) {
    char text[1024] = "";
    for (uint64_t count = random_below(&random, 120); count > 0; count--)
      text_append(text, sizeof text, "%s", pieces[random_below(&random, COUNT_OF(pieces))]);
    write_text("tuned", text);
    assert_contains(local_command_for("--tune tuned"), " --tune tuned ");
  }
}

/* A relaunch without a dead host has other arguments, but the same parameter files. */
static void other_arguments_keep_the_configuration(void **state) {
  struct error error;
  struct mpirun first;
  reset_environment("");
  write_text("tuned", "--mca mca_base_env_list A=1\n");
  assert_ok(mpirun_open(&first, "--tune tuned --bind-to core", &error));
  unlink("tuned");
  struct mpirun second = mpirun_with_words(&first, &(struct argv){0});
  assert_true(first.settings.traits & TRAIT_BINDING);
  assert_false(second.settings.traits & TRAIT_BINDING);
  assert_true(second.settings.traits & TRAIT_ENV_LIST);
  mpirun_free(&first);
  mpirun_free(&second);
}

RUN_TESTS(TEST(other_arguments_keep_the_configuration),
          TEST(oversubscribed_hosts_are_unbound_by_an_option),
          TEST(harmless_settings_are_local_without_asking),
          TEST(what_could_name_hosts_is_not_local_without_an_answer),
          TEST(in_doubt_mpiruns_map_and_allocation_decide),
          TEST(binding_and_oversubscription_give_way_in_any_spelling),
          TEST(a_list_of_variables_from_any_source_rules_out_x),
          TEST(interfaces_left_out_in_a_file_rule_out_loopback),
          TEST(parameter_files_of_any_bytes_are_survived),
          TEST(no_two_launches_on_a_host_share_a_temporary_folder),
          TEST(spares_get_ulfm_and_only_local_ones_are_kept_to_tcp), TEST(the_users_settings_stand))
