/* What the user and the site have told Open MPI: mpirun's options, and MCA parameters from the
 * command line, the environment, parameter files and --tune files. Only mpirun knows exactly what
 * these mean. They are classified here just enough to tell where trainmem's defaults must give way,
 * whether the job could use other hosts, and how to restate the command without a dead host. */
#pragma once

#include "run/launch/argv.h"

/* What an option or a parameter does. One setting may have several traits. */
enum mpi_trait {
  TRAIT_HOST_LIST = 1 << 0,
  TRAIT_HOSTFILE = 1 << 1,
  TRAIT_APP_FILE = 1 << 2,
  TRAIT_MAY_NAME_HOSTS = 1 << 3, /* every unknown option has this trait */
  TRAIT_PLACEMENT = 1 << 4,      /* maps ranks to hosts or cores */
  TRAIT_RANKS_BY_RULE = 1 << 5,  /* a rule such as ppr:4:node, not slots, counts a host's ranks */
  TRAIT_PINS_RANKS = 1 << 6,     /* ties each rank to a named host */
  TRAIT_BINDING = 1 << 7,        /* chooses a binding, or implies Open MPI's own */
  TRAIT_SLOT_POLICY = 1 << 8,    /* decides whether a host may have more ranks than slots */
  TRAIT_OVERSUBSCRIBE = 1 << 9,  /* is --oversubscribe or its negation */
  TRAIT_CPU_SET = 1 << 10,
  TRAIT_MCA = 1 << 11, /* is followed by a parameter's name and value */
  TRAIT_NAMES_PARAMETER_FILES = 1 << 12,
  TRAIT_ENV_LIST = 1 << 13, /* is mca_base_env_list */
  TRAIT_EXCLUDES_INTERFACES = 1 << 14,
  TRAIT_ALLOWS_ROOT = 1 << 15,
  TRAIT_FAULT_TOLERANCE = 1 << 16,
};

struct mpi_settings {
  unsigned traits;        /* of all settings together, `config_traits` included */
  unsigned config_traits; /* of the environment and the files */
  struct argv words;      /* the command line; its `failed` stands for all of these lists */

  /* The same command line, sorted. */
  struct argv host_lists, hostfiles; /* the values of those options */
  struct argv placement;             /* options with TRAIT_PLACEMENT, and their values */
  struct argv others;                /* all remaining words */
  struct argv parameters;            /* the names that follow --mca and the like */
  struct argv parameter_files;       /* lists of files that settings name */
  char pinning_option[64];           /* an option with TRAIT_PINS_RANKS, or "" */
};

/* Parses mpirun's arguments, and reads no file. `config_traits` is 0, or what an earlier call of
 * mpi_settings_read_config() found. */
void mpi_settings_parse(struct mpi_settings *settings, const struct argv *words,
                        unsigned config_traits);

/* Adds the traits of the environment and of the parameter files: the user's, those in /etc, those
 * that settings name, and those installed with each program in the NULL-terminated `mpiruns`. */
void mpi_settings_read_config(struct mpi_settings *settings, const char *const *mpiruns);

void mpi_settings_free(struct mpi_settings *settings);
