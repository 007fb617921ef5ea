/* detect.nonfinite: the check for NaN and infinity that trainers make before each update. */
#pragma once

#include "fault/detect/detector.h"

/* The norm stands for every gradient: it is not finite if any of them is not, nor if one is so
 * large that AdamW's second moment could overflow. */
bool nonfinite_found(struct step_signals signals);
