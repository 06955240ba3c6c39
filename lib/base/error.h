/*
 * Error reporting. A function that fails returns a negative errno value and records a message in a
 * per-thread buffer. It prints nothing: a caller that may print gets the message from error_text.
 */
#pragma once

#define ERROR_MAX 512

void error_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Records the message and evaluates to -code. The arguments may include error_text(). */
#define error_set(code, ...) (error_format(__VA_ARGS__), -(code))
/* The same, but takes the code from errno and appends its description. */
int error_errno(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define error_no_memory() error_set(ENOMEM, "out of memory")

const char *error_text(void);

/* For the command and the plugin: prints "distspawn: TEXT" on standard error, in one write. */
void error_print(const char *text);
