#include "run/launch/mpi_settings.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/numbers.h"
#include "base/text.h"

#define BLANKS " \t\r\n"

/* Names are separated by spaces. They are written without dashes and underscores, because Open MPI
 * 5 takes both --bind-to and --bindto. */
struct trait_row {
  const char *names;
  unsigned traits;
};

/* The options of mpirun 4.1 and 5 that trainmem knows. */
static const struct trait_row option_rows[] = {
    {"H host", TRAIT_HOST_LIST},
    {"hostfile machinefile", TRAIT_HOSTFILE},
    {"app", TRAIT_APP_FILE},
    {"rankfile rf", TRAIT_PINS_RANKS | TRAIT_BINDING | TRAIT_MAY_NAME_HOSTS},
    {"mapby", TRAIT_PLACEMENT | TRAIT_BINDING | TRAIT_SLOT_POLICY},
    {"rankby", TRAIT_PLACEMENT},
    {"bindto", TRAIT_PLACEMENT | TRAIT_BINDING},
    {"bindtocore bindtosocket", TRAIT_BINDING},
    {"oversubscribe nooversubscribe", TRAIT_PLACEMENT | TRAIT_SLOT_POLICY | TRAIT_OVERSUBSCRIBE},
    {"cpusperproc cpusperrank", TRAIT_PLACEMENT | TRAIT_RANKS_BY_RULE | TRAIT_BINDING},
    {"N npernode npersocket", TRAIT_PLACEMENT | TRAIT_RANKS_BY_RULE},
    {"ppr pernode", TRAIT_PLACEMENT | TRAIT_RANKS_BY_RULE | TRAIT_MAY_NAME_HOSTS},
    {"cpuset cpulist", TRAIT_CPU_SET},
    {"mca gmca omca gomca prtemca pmixmca gpmixmca", TRAIT_MCA},
    {"tune am amca", TRAIT_NAMES_PARAMETER_FILES | TRAIT_MAY_NAME_HOSTS},
    {"allowrunasroot", TRAIT_ALLOWS_ROOT},
    {"withft", TRAIT_FAULT_TOLERANCE},
    {"display displayallocation displaymap reportbindings q quiet v verbose", 0},
    {"output tagoutput timestampoutput mergestderrtostdout", 0},
    {"n timeout usehwthreadcpus wdir x", 0},
};

/* MCA parameters are too many to list, so these names are looked for anywhere in a parameter's. */
static const struct trait_row parameter_rows[] = {
    {"host node file hnp dvm", TRAIT_MAY_NAME_HOSTS},
    {"bindto cpusper rankfile", TRAIT_BINDING},
    {"nooversubscribe", TRAIT_SLOT_POLICY},
    {"paramfiles fileprefix", TRAIT_NAMES_PARAMETER_FILES},
    {"mcabaseenvlist", TRAIT_ENV_LIST},
    {"btltcpifexclude", TRAIT_EXCLUDES_INTERFACES},
};

/* These are looked for in the value of any setting with "map" in its name. */
static const struct trait_row mapping_rows[] = {
    {"file rank seq nolocal", TRAIT_MAY_NAME_HOSTS},
    {"pe= rankfile", TRAIT_BINDING},
};

/* These are looked for in the value of an option with TRAIT_PLACEMENT. */
static const struct trait_row placement_rows[] = {
    {"rankfile seq", TRAIT_PINS_RANKS},
    {"ppr: pe=", TRAIT_RANKS_BY_RULE},
};

/* Whether any of a row's names is all of `text` or, without `whole`, a part of it in any case. */
static bool row_matches(const struct trait_row *row, const char *text, bool whole) {
  char names[128];
  char *rest = names;
  text_format(names, sizeof names, "%s", row->names);
  for (const char *name = NULL; (name = strsep(&rest, " "));)
    if (whole ? strcmp(text, name) == 0 : strcasestr(text, name) != NULL)
      return true;
  return false;
}

static unsigned traits_within(const char *text, const struct trait_row *rows, size_t count) {
  unsigned traits = 0;
  for (size_t i = 0; i < count; i++)
    if (row_matches(&rows[i], text, false))
      traits |= rows[i].traits;
  return traits;
}

struct bare_name {
  char text[64];
};

/* Takes `text` up to any '=', without dashes, underscores and blanks. */
static struct bare_name bare_name(const char *text) {
  struct bare_name name = {""};
  size_t length = 0;
  for (const char *c = text; *c && *c != '=' && length + 1 < sizeof name.text; c++)
    if (!strchr("-_" BLANKS, *c))
      name.text[length++] = *c;
  return name;
}

/* Records a setting, given the traits of its name. Returns them with those of its value. */
static unsigned add_setting(struct mpi_settings *settings, const char *name, const char *value,
                            unsigned traits) {
  if (strstr(name, "map"))
    traits |= traits_within(value, mapping_rows, COUNT_OF(mapping_rows));
  if (traits & TRAIT_PLACEMENT)
    traits |= traits_within(value, placement_rows, COUNT_OF(placement_rows));
  if (strstr(name, "bindingpolicy") && strcmp(value, "none") != 0) /* none is our own default */
    traits |= TRAIT_BINDING;
  if (traits & TRAIT_NAMES_PARAMETER_FILES)
    argv_add(&settings->parameter_files, value);
  settings->traits |= traits;
  return traits;
}

static void add_parameter(struct mpi_settings *settings, const char *spelling, const char *value) {
  struct bare_name name = bare_name(spelling);
  unsigned traits = traits_within(name.text, parameter_rows, COUNT_OF(parameter_rows));
  if (text_starts_with(name.text, "ras")) /* Open MPI's framework for resource allocation */
    traits |= TRAIT_MAY_NAME_HOSTS;
  add_setting(settings, name.text, value, traits);
}

static unsigned option_traits(const char *word) {
  struct bare_name name = bare_name(word);
  for (size_t i = 0; word[0] == '-' && i < COUNT_OF(option_rows); i++)
    if (row_matches(&option_rows[i], name.text, true))
      return option_rows[i].traits;
  return TRAIT_MAY_NAME_HOSTS;
}

/* Parses the option at words[0], and returns how many of the `count` words it takes. mpirun accepts
 * one dash or two, and version 5 also accepts --name=value. */
static size_t add_option(struct mpi_settings *settings, char *const *words, size_t count) {
  unsigned traits = option_traits(words[0]);
  const char *equals = strchr(words[0], '=');
  const char *value = equals ? equals + 1 : "";
  size_t used = 1;
  if (traits & TRAIT_MCA && count >= 3) {
    add_parameter(settings, words[1], words[2]);
    argv_add(&settings->parameters, words[1]);
    used = 3;
  } else if (!equals && count >= 2 && words[1][0] != '-') {
    value = words[1];
    used = 2;
  }
  traits = add_setting(settings, bare_name(words[0]).text, value, traits);
  if (traits & TRAIT_PINS_RANKS)
    text_format(settings->pinning_option, sizeof settings->pinning_option, "%s", words[0]);
  if (traits & TRAIT_HOST_LIST)
    argv_add(&settings->host_lists, value);
  else if (traits & TRAIT_HOSTFILE)
    argv_add(&settings->hostfiles, value);
  else
    for (size_t i = 0; i < used; i++)
      argv_add(traits & TRAIT_PLACEMENT ? &settings->placement : &settings->others, words[i]);
  return used;
}

static void add_options(struct mpi_settings *settings, const struct argv *words) {
  for (size_t i = 0; i < words->count;)
    i += add_option(settings, words->items + i, words->count - i);
  argv_add_all(&settings->words, words);
}

void mpi_settings_parse(struct mpi_settings *settings, const struct argv *words,
                        unsigned config_traits) {
  *settings = (struct mpi_settings){.traits = config_traits, .config_traits = config_traits};
  add_options(settings, words);
}

/* Takes "NAME=VALUE", and ignores anything else. */
static void add_assignment(struct mpi_settings *config, const char *text) {
  const char *equals = strchr(text, '=');
  if (equals)
    add_parameter(config, text, equals + 1 + strspn(equals + 1, BLANKS));
}

static char *without_comment(char *line) {
  line[strcspn(line, "#\r\n")] = '\0';
  return line + strspn(line, BLANKS);
}

/* A line is "name = value", or options such as "--mca name value". */
static bool read_parameter_line(void *config, char *line, struct error *error) {
  (void)error;
  line = without_comment(line);
  if (line[0] != '-') {
    add_assignment(config, line);
    return true;
  }
  struct argv words = {0};
  char *rest = NULL;
  for (char *word = strtok_r(line, BLANKS, &rest); word; word = strtok_r(NULL, BLANKS, &rest))
    argv_add(&words, word);
  add_options(config, &words);
  argv_free(&words);
  return true;
}

static bool read_hostfile_line(void *context, char *line, struct error *error) {
  struct mpi_settings *config = context;
  (void)error;
  if (without_comment(line)[0])
    config->traits |= TRAIT_MAY_NAME_HOSTS;
  return true;
}

/* mpirun will complain of a missing file itself, and a pipe must be left for mpirun to read. */
static void read_file(struct mpi_settings *config, const char *name) {
  struct stat status;
  struct error ignored;
  if (stat(name, &status) != 0 || !S_ISREG(status.st_mode))
    return;
  bool is_hostfile = text_ends_with(name, "-default-hostfile");
  file_each_line(name, is_hostfile ? read_hostfile_line : read_parameter_line, config, &ignored);
}

/* Does nothing if `folder` is NULL. */
static void read_matching(struct mpi_settings *config, const char *folder, const char *pattern) {
  glob_t found = {0};
  if (folder && glob(path_join(folder, pattern).text, GLOB_BRACE, NULL, &found) == 0)
    for (size_t i = 0; i < found.gl_pathc; i++)
      read_file(config, found.gl_pathv[i]);
  globfree(&found);
}

static void read_usual_files(struct mpi_settings *config, const char *const *mpiruns) {
  /* Distributions keep these in a folder such as /etc/openmpi, and other builds directly in etc. */
  static const char installed[] =
      "etc/{,openmpi*/,prte/,prrte/,pmix/}*-{mca-params*.conf,default-hostfile}";
  read_matching(config, getenv("HOME"), ".{openmpi,prte,pmix}/mca-params.conf");
  read_matching(config, "/", installed);
  read_matching(config, getenv("OPAL_PREFIX"), installed);
  read_matching(config, getenv("PRTE_PREFIX"), installed);
  for (const char *const *mpirun = mpiruns; *mpirun; mpirun++) {
    struct path program;
    if (realpath(*mpirun, program.text))
      read_matching(config, path_parent(path_parent(program.text).text).text, installed);
  }
}

/* Files that the named files name in turn are not read, as they could name each other for ever. */
static void read_named_files(struct mpi_settings *config) {
  size_t count = config->parameter_files.count;
  for (size_t i = 0; i < count; i++) {
    char *list = config->parameter_files.items[i];
    for (const char *name = NULL; (name = strsep(&list, ",:"));)
      read_file(config, name);
  }
}

void mpi_settings_read_config(struct mpi_settings *settings, const char *const *mpiruns) {
  static const char *const prefixes[] = {"OMPI_MCA_", "PRTE_MCA_", "PMIX_MCA_"};
  struct mpi_settings config = {0};
  argv_add_all(&config.parameter_files, &settings->parameter_files);
  for (char **variable = environ; variable && *variable; variable++)
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
      if (text_starts_with(*variable, prefixes[i]))
        add_assignment(&config, *variable + strlen(prefixes[i]));
  read_usual_files(&config, mpiruns);
  read_named_files(&config);
  settings->config_traits = config.traits;
  settings->traits |= config.traits;
  mpi_settings_free(&config);
}

void mpi_settings_free(struct mpi_settings *settings) {
  argv_free(&settings->words);
  argv_free(&settings->host_lists);
  argv_free(&settings->hostfiles);
  argv_free(&settings->placement);
  argv_free(&settings->others);
  argv_free(&settings->parameters);
  argv_free(&settings->parameter_files);
}
