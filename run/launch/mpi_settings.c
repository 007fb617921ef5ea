#include "run/launch/mpi_settings.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/files.h"
#include "base/numbers.h"
#include "base/text.h"

#define BLANKS " \t\r\n"

struct reader {
  struct mpi_settings *settings;
  struct argv named_files; /* further parameter files, which settings name */
};

bool mpi_settings_text_has(const char *text, const char *const *parts) {
  for (const char *const *part = parts; *part; part++)
    if (strcasestr(text, *part))
      return true;
  return false;
}

/* The name in `text` ends at any '='. */
static struct mpi_setting setting_named(const char *text, bool is_option) {
  struct mpi_setting setting = {.is_option = is_option};
  size_t length = 0;
  for (const char *c = text; *c && *c != '=' && length + 1 < sizeof setting.name; c++)
    if (!strchr("-_" BLANKS, *c))
      setting.name[length++] = *c;
  return setting;
}

static bool names_parameter_files(const struct mpi_setting *setting) {
  static const char *const options[] = {"tune", "am", "amca", NULL};
  static const char *const parameters[] = {"paramfiles", "fileprefix", NULL};
  return setting->is_option ? text_find(options, setting->name) >= 0
                            : mpi_settings_text_has(setting->name, parameters);
}

static void add_setting(struct reader *reader, struct mpi_setting setting, const char *value) {
  struct mpi_settings *settings = reader->settings;
  struct mpi_setting *items = array_grow(settings->items, settings->count, sizeof *items);
  if (!items) {
    settings->incomplete = true;
    return;
  }
  text_format(setting.value, sizeof setting.value, "%s", value);
  settings->items = items;
  items[settings->count++] = setting;
  if (names_parameter_files(&setting))
    argv_add(&reader->named_files, value);
}

/* "NAME=VALUE" */
static void add_assignment(struct reader *reader, const char *text) {
  const char *equals = strchr(text, '=');
  if (equals)
    add_setting(reader, setting_named(text, false), equals + 1 + strspn(equals + 1, BLANKS));
}

static void read_words(struct reader *reader, const struct argv *words) {
  static const char *const mca_options[] = {"mca",     "gmca",    "omca",     "gomca",
                                            "prtemca", "pmixmca", "gpmixmca", NULL};
  for (size_t i = 0; i < words->count; i++) {
    struct mpi_setting option = setting_named(words->items[i], true);
    const char *equals = strchr(words->items[i], '=');
    size_t left = words->count - i - 1;
    if (text_find(mca_options, option.name) >= 0 && left >= 2) {
      add_setting(reader, setting_named(words->items[i + 1], false), words->items[i + 2]);
      i += 2;
    } else if (equals) {
      add_setting(reader, option, equals + 1);
    } else if (left > 0 && words->items[i + 1][0] != '-') {
      add_setting(reader, option, words->items[i + 1]);
      i++;
    } else {
      add_setting(reader, option, "");
    }
  }
}

static void read_environment(struct reader *reader) {
  static const char *const prefixes[] = {"OMPI_MCA_", "PRTE_MCA_", "PMIX_MCA_"};
  for (char **variable = environ; variable && *variable; variable++)
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
      if (text_starts_with(*variable, prefixes[i]))
        add_assignment(reader, *variable + strlen(prefixes[i]));
}

static char *without_comment(char *line) {
  line[strcspn(line, "#\r\n")] = '\0';
  return line + strspn(line, BLANKS);
}

/* A line is "name = value", or options such as "--mca name value". */
static bool read_parameter_line(void *context, char *line, struct error *error) {
  struct reader *reader = context;
  (void)error;
  line = without_comment(line);
  if (line[0] != '-') {
    add_assignment(reader, line);
    return true;
  }
  struct argv words = {0};
  char *rest = NULL;
  for (char *word = strtok_r(line, BLANKS, &rest); word; word = strtok_r(NULL, BLANKS, &rest))
    argv_add(&words, word);
  read_words(reader, &words);
  reader->settings->incomplete |= words.failed;
  argv_free(&words);
  return true;
}

static bool read_hostfile_line(void *context, char *line, struct error *error) {
  struct reader *reader = context;
  (void)error;
  reader->settings->has_default_hosts |= without_comment(line)[0] != '\0';
  return true;
}

/* It is for mpirun to complain of a missing file, and a pipe must be left for it to read. */
static void read_file(struct reader *reader, const char *name) {
  struct stat status;
  struct error ignored;
  if (stat(name, &status) != 0 || !S_ISREG(status.st_mode))
    return;
  bool is_hostfile = text_ends_with(name, "-default-hostfile");
  file_each_line(name, is_hostfile ? read_hostfile_line : read_parameter_line, reader, &ignored);
}

static void read_matching_files(struct reader *reader, const char *folder, const char *pattern) {
  glob_t found = {0};
  if (glob(path_join(folder, pattern).text, GLOB_BRACE, NULL, &found) == 0)
    for (size_t i = 0; i < found.gl_pathc; i++)
      read_file(reader, found.gl_pathv[i]);
  globfree(&found);
}

/* Distributions keep these in a folder such as /etc/openmpi, and other builds directly in etc. */
static void read_installation(struct reader *reader, const char *prefix) {
  read_matching_files(reader, prefix,
                      "etc/{,openmpi*/,prte/,prrte/,pmix/}*-{mca-params*.conf,default-hostfile}");
}

static void read_usual_files(struct reader *reader, const char *const *mpiruns) {
  static const char *const prefix_variables[] = {"OPAL_PREFIX", "PRTE_PREFIX"};
  const char *home = getenv("HOME");
  if (home)
    read_matching_files(reader, home, ".{openmpi,prte,pmix}/mca-params.conf");
  read_installation(reader, "/");
  for (size_t i = 0; i < COUNT_OF(prefix_variables); i++) {
    const char *prefix = getenv(prefix_variables[i]);
    if (prefix)
      read_installation(reader, prefix);
  }
  for (const char *const *mpirun = mpiruns; *mpirun; mpirun++) {
    struct path program;
    if (realpath(*mpirun, program.text))
      read_installation(reader, path_parent(path_parent(program.text).text).text);
  }
}

/* Files that these files name in turn are not read, as they could name each other without end. */
static void read_named_files(struct reader *reader) {
  size_t count = reader->named_files.count;
  for (size_t i = 0; i < count; i++) {
    char *list = reader->named_files.items[i];
    for (const char *name = NULL; (name = strsep(&list, ",:"));)
      read_file(reader, name);
  }
}

void mpi_settings_read(struct mpi_settings *settings, const struct argv *given,
                       const char *const *mpiruns) {
  struct reader reader = {.settings = settings};
  *settings = (struct mpi_settings){0};
  read_words(&reader, given);
  read_environment(&reader);
  read_usual_files(&reader, mpiruns);
  read_named_files(&reader);
  settings->incomplete |= reader.named_files.failed;
  argv_free(&reader.named_files);
}

static bool have(const struct mpi_settings *settings, bool is_option, const char *const *parts) {
  for (size_t i = 0; i < settings->count; i++) {
    const struct mpi_setting *setting = &settings->items[i];
    if (setting->is_option == is_option && mpi_settings_text_has(setting->name, parts))
      return true;
  }
  return false;
}

bool mpi_settings_have_option(const struct mpi_settings *settings, const char *const *parts) {
  return have(settings, true, parts);
}

bool mpi_settings_have_parameter(const struct mpi_settings *settings, const char *const *parts) {
  return have(settings, false, parts);
}

void mpi_settings_free(struct mpi_settings *settings) {
  free(settings->items);
  *settings = (struct mpi_settings){0};
}
