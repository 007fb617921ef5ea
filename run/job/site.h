/* The hosts that a job's ranks are on. */
#ifndef RUN_JOB_SITE_H
#define RUN_JOB_SITE_H

#include "comm/comm.h"
#include "memory/host/host.h"

struct site_host {
  struct host_facts facts; /* with the least memory that any of its ranks found available */
  int ranks;
  uint64_t gpu_bytes; /* that its ranks can have between them, if they take equal parts */
};

struct site {
  int ranks;
  int host_count;
  struct site_host *hosts;
  int *host_of;      /* by rank */
  int sharers;       /* ranks of this host that are allowed the same CPUs as this one */
  int *sharer_index; /* by rank: its place among them, or -1 */

  /* Once they have been looked for. */
  struct gpu_facts gpu; /* this rank's */

  bool gpus_shared;    /* by ranks that train */
  struct error no_gpu; /* why an imagined site has none */

  bool crowded; /* somewhere, more ranks share some CPUs than there are of them */
};

/* All the ranks on this machine, as they would be. */
bool site_imagine(struct site *site, int ranks, struct error *error);

/* Ranks that fill one host after another. Each host has the memory of `like`, and as much GPU
 * memory for each rank. Free the site either way. */
bool site_imagine_hosts(struct site *site, const struct site_host *like, int ranks,
                        int ranks_per_host, struct error *error);

/* The ranks as they are. All call it together. The last few are spares, which sleep and need no
 * core. */
bool site_discover(struct site *site, struct comm *comm, int spares, struct error *error);

/* A host's ranks take its GPUs in turn. All call it together. */
bool site_find_gpus(struct site *site, struct comm *comm, int spares, struct error *error);
bool site_imagine_gpus(struct site *site);

/* Keeps this process to a rank's share of its CPUs: its own, or for a spare that of the dead rank.
 * False if the rank had none of them. */
bool site_bind(const struct site *site, int rank);

bool site_is_first_on_host(const struct site *site, int rank);
void site_free(struct site *site);

#endif
