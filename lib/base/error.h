/* One message per thread, set where a failure is understood and shown by whoever may print. */
#pragma once

#define ERROR_MAX 512

void error_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Both record the message, whose arguments may include the previous one, and give -code. */
#define error_set(code, ...) (error_format(__VA_ARGS__), -(code))
/* This one takes the code from errno and appends its description. */
int error_errno(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define error_no_memory() error_set(ENOMEM, "out of memory")

const char *error_text(void);
