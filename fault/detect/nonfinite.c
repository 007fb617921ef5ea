#include "fault/detect/nonfinite.h"

#include <math.h>

bool nonfinite_found(struct step_signals signals) {
  return !isfinite(signals.loss) || !isfinite(signals.gradient_norm);
}
