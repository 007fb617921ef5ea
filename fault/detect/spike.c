#include "fault/detect/spike.h"

#include <math.h>

bool spike_found(const struct spike_history *history, uint64_t step, struct step_signals signals,
                 double factor) {
  struct step_signals highest = {0};
  bool has_history = false;
  for (int i = 0; i < SPIKE_WINDOW; i++) {
    uint64_t then = history->entries[i].step;
    if (then == 0 || then >= step || then + SPIKE_WINDOW < step)
      continue;
    has_history = true;
    highest.loss = fmax(highest.loss, history->entries[i].signals.loss);
    highest.gradient_norm = fmax(highest.gradient_norm, history->entries[i].signals.gradient_norm);
  }
  bool is_usual = signals.loss <= factor * highest.loss &&
                  signals.gradient_norm <= factor * highest.gradient_norm;
  return has_history && !is_usual;
}

void spike_record(struct spike_history *history, uint64_t step, struct step_signals signals) {
  bool is_finite = isfinite(signals.loss) && isfinite(signals.gradient_norm);
  history->entries[step % SPIKE_WINDOW].step = is_finite ? step : 0;
  history->entries[step % SPIKE_WINDOW].signals = signals;
}
