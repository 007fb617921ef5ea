/* How far a run has got: the few values from which ranks decide whether to go on, take a
 * checkpoint, retry or give up. Every rank has the same copy, because each changes it only from
 * data that all ranks have exchanged. Measurements that decide nothing are in struct run_stats. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct checkpoint_state {
  bool have_one; /* the current trial has a checkpoint to roll back to */
  uint64_t newest_step;
  uint64_t taken_step, taken_ns; /* when the last one was begun or loaded */
  bool attempted;                /* at least one was written, or failed to be */
  bool by_default;               /* the user asked for none, but the run has proved long */
  uint64_t median_stall_ns;      /* how long one holds up training; 0 until one has been taken */
};

/* With recovery.on_loss=restart, a run that loses its state starts training again. Each such
 * attempt is a trial. Step numbers run on from one trial to the next. */
struct run_state {
  uint64_t steps;         /* that the training state reflects; a rollback lowers it */
  uint64_t furthest_step; /* the highest that `steps` has been */
  uint64_t retries;       /* rollbacks and relaunches since `furthest_step` last rose */
  uint64_t restores;      /* rollbacks and relaunches in the whole run */
  uint64_t losses;        /* trials that have ended */
  uint64_t trial_base;    /* steps of the trials that have ended */
  uint64_t launch;        /* how many times the MPI job has been started */
  uint64_t epoch;         /* counts restores and failovers; fault journals are marked with it */
  uint64_t wall_ns;       /* the run's clock when the ranks last exchanged their status */
  uint64_t digested_ns;   /* the run's clock at the last periodic digest */
  bool completed;         /* the last launch reached the end, whatever its verdict */
  bool stopped;           /* the last launch ended cleanly on a signal */
  struct checkpoint_state checkpoints;
};

/* The mean time between the failures that needed a checkpoint. Until there has been one, it is the
 * run's length so far, but at least a day. */
double run_state_mtbf_s(const struct run_state *state);

/* Daly's best interval between checkpoints, or NaN before one has been taken. Until there has been
 * a failure, it is at least a minute. */
double run_state_daly_interval_s(const struct run_state *state);
