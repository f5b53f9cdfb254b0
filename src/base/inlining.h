#pragma once

// Inlines all that a hot function calls, except where size matters more than speed.
#ifdef RUSHLIGHT_SMALL
#define RL_FLATTEN
#else
#define RL_FLATTEN [[gnu::flatten]]
#endif
