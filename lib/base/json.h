/* Writes text into JSON. */
#pragma once

#include <stdio.h>

/* Prints `before`, and then the text as a string in ASCII. A byte that is not UTF-8 is U+FFFD. */
void json_print_string(FILE *out, const char *before, const char *text);
