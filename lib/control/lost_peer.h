/* Knows the messages with which libraries report that another rank has gone or does not answer. */
#pragma once

#include "control/verdict.h"

/* The strongest sign on any line of the text. */
enum peer_loss lost_peer_find(const char *text);
